import pytest
import qfuse
import qfuse.dask
from distributed import Client, LocalCluster


def test_a_cluster_gives_what_one_process_does(mlp, samples):
    loopback = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard": False}}
    loopback["scheduler_kwargs"]["dashboard_address"] = "127.0.0.1:0"  # its health routes listen even so
    with LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster, Client(cluster) as client:
        merged = qfuse.dask.calibrate(client, qfuse.Model(mlp), samples, shards=3)
        with pytest.raises(qfuse.InputError, match="sample 0"):
            qfuse.dask.calibrate(client, mlp, [samples[0].T], shards=1)
        with pytest.raises(qfuse.InputError, match="iterator"):
            qfuse.dask.calibrate(client, mlp, iter(samples))
    assert merged.samples == len(samples)
    whole = qfuse.calibrate(mlp, samples)
    assert qfuse.quantize(mlp, merged).model.to_bytes() == qfuse.quantize(mlp, whole).model.to_bytes()
