"""Gives files to a vendor's own compiler, in the Python that has it. Needs no special hardware.

usage: in_vendor.py qnn|webgpu|tensorrt|openvino

Each line of input names a model, an .npz file and a number of its samples, in JSON. Each line of output says how that
went, and the results lie beside the model, in MODEL.npz, in the order of its outputs. A compiler that crashes takes
only its own case with it.
"""

import json
import os
import sys

import numpy as np


def run_in_provider(plugin, settings, model, feeds):
    import onnxruntime as ort

    name, options = plugin.get_ep_name(), ort.SessionOptions()
    ort.register_execution_provider_library(name, plugin.get_library_path())
    options.intra_op_num_threads, options.log_severity_level = 1, int(os.environ.get("QFUSE_VENDOR_LOG", "4"))
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    options.add_provider_for_devices(
        [device for device in ort.get_ep_devices() if device.ep_name == name][:1], settings
    )
    session = ort.InferenceSession(model, options, enable_fallback=0)
    parts = session.get_provider_graph_assignment_info()
    on_cpu = [node.op_type for part in parts if part.ep_name != name for node in part.get_nodes()]
    results = [session.run(None, feed) for feed in feeds]
    return {"partitions": sum(part.ep_name == name for part in parts), "on_cpu": sorted(on_cpu)}, results


def qnn(model, feeds):
    import onnxruntime_qnn as plugin

    settings = {"backend_path": plugin.get_qnn_htp_path(), "offload_graph_io_quantization": "0"}
    return run_in_provider(plugin, settings | {"soc_model": "60", "htp_arch": "73"}, model, feeds)


def webgpu(model, feeds):
    import onnxruntime_ep_webgpu as plugin

    return run_in_provider(plugin, {}, model, feeds)


def openvino(model, feeds):
    import openvino as ov

    compiled = ov.Core().compile_model(model, "CPU", {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"})
    return {}, [compiled(feed).to_tuple() for feed in feeds]


def tensorrt(model, feeds):
    """Builds an engine, which only a GPU could run."""
    __import__("tensorrt_rtx_libs")
    import tensorrt_rtx_bindings as trt

    logger = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(logger)
    network, config = builder.create_network(), builder.create_builder_config()
    parser, profile = trt.OnnxParser(network, logger), builder.create_optimization_profile()
    if not parser.parse_from_file(model):
        raise RuntimeError(f"it cannot be parsed: {parser.get_error(0)}")
    for index in range(network.num_inputs):
        name = network.get_input(index).name
        profile.set_shape(name, *[feeds[0][name].shape] * 3)
    config.add_optimization_profile(profile)
    if builder.build_serialized_network(network, config) is None:
        raise RuntimeError("it cannot be built")
    return {}, []


def answer(vendor, model, data, count=2):
    arrays = dict(np.load(data))
    feeds = [{name: np.asarray(values[i]) for name, values in arrays.items()} for i in range(count)]
    try:
        facts, results = vendor(model, feeds)
    except Exception as error:
        return {"error": " ".join(str(error).split())}
    if results:
        np.savez(model + ".npz", *map(np.stack, zip(*results, strict=True)))
    return facts


if __name__ == "__main__":
    chosen = {vendor.__name__: vendor for vendor in (qnn, webgpu, openvino, tensorrt)}[sys.argv[1]]
    if sys.argv[1] != "tensorrt":
        __import__("openvino" if sys.argv[1] == "openvino" else "onnxruntime")  # once, and not for each case
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # the compilers print too
    while line := sys.stdin.readline():
        if (child := os.fork()) == 0:
            print(json.dumps(answer(chosen, *json.loads(line))), file=answers, flush=True)
            os._exit(0)
        if status := os.waitpid(child, 0)[1]:
            print(json.dumps({"error": f"the compiler crashed with status {status}"}), file=answers, flush=True)
