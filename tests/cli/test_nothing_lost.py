"""Whatever stops a command, each file is whole or wholly replaced. Paths and the locale change nothing."""

import itertools
import os
import resource
import shutil
import signal
import subprocess

import numpy as np
import onnx
import pytest
from harness import PROGRAM, Job, build, call, run_ort

# Selu and BlackmanWindow run through function bodies, which ONNX parses from text with decimal points.
GRAPH = """g (float[1,64] x, float[64,64] w, float[64,32] v) => (float[1,32] y, float[1,64] s)
    <int64 length = {64}> {
    m = MatMul(x, w)  s = Selu(m)  b = BlackmanWindow(length)  e = Mul(s, b)  y = MatMul(e, v) }"""
DATA = "--data data.npz --threads 1"
COMMANDS = {
    "quantize": f"model.onnx {DATA} -o out/model.onnx --save-plan out/plan.json --html out/page.html",
    "external": "convert int8.onnx --format qoperator -o out/model.onnx --external-data",
    "calibrate": f"calibrate model.onnx {DATA} -o out/statistics",
    "compare": f"compare model.onnx int8.onnx {DATA} --html out/page.html",
    "run": f"run model.onnx {DATA} -o out/outputs.npz",
    "run to a folder": f"run model.onnx {DATA} --samples 2 -o out/outputs",
}
# Every system call by which a file or folder changes. One with a question mark is missing on some machines.
CHANGES = ["write", "pwrite64", "fsync", "linkat", "?rename", "?renameat", "renameat2", "?unlink", "?mkdir", "mkdirat"]


def has_unnamed_files(folder):
    try:
        os.close(os.open(folder, os.O_TMPFILE | os.O_WRONLY))
    except (AttributeError, OSError):
        return False
    return True


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def with_weights(path):
    return onnx.load(path).SerializeToString()


def is_hidden(name):
    return "/.qfuse-" in name


class Site:
    """A folder with a model, its external data, samples, and the outputs of an earlier job."""

    def __init__(self, folder):
        folder.mkdir()
        self.folder = folder
        self.job = Job(folder, build(GRAPH, weights="wv", opset=20))
        onnx.save(onnx.load(self.job.model), self.job.model, save_as_external_data=True, location="weights")
        self.job.quantize(name="int8.onnx")
        (folder / "out").mkdir()
        (folder / "temporary").mkdir()
        assert self.run("model.onnx --mode weights -o out/model.onnx --external-data").returncode == 0
        for name in ("plan.json", "page.html", "statistics", "outputs.npz"):
            (folder / "out" / name).write_text("earlier")
        self.before = contents(folder)

    def run(self, command, under=(), environment=(), **options):
        # LeakSanitizer cannot work under a tracer, and AddressSanitizer wants to be the first library.
        sanitizer = {"ASAN_OPTIONS": "detect_leaks=0:verify_asan_link_order=0"}
        variables = {**os.environ, "TMPDIR": str(self.folder / "temporary"), **sanitizer, **dict(environment)}
        words = [*under, PROGRAM, *command.split()]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "timeout": 300, **options}
        return subprocess.run(words, cwd=self.folder, env=variables, check=False, **options)

    def take_changes(self):
        """Returns the files that are new or differ, and puts the earlier ones back."""
        now = contents(self.folder)
        # Only a model's own weights go, and only with it.
        lost = self.before.keys() - now.keys()
        assert not lost or (lost == {"out/model.onnx.data"} and now["out/model.onnx"] != self.before["out/model.onnx"])
        changes = {name: content for name, content in now.items() if content != self.before.get(name)}
        if "out/model.onnx" in changes:  # its weights may be under either of their names
            changes["out/model.onnx"] = with_weights(self.folder / "out/model.onnx")
        shutil.rmtree(self.folder / "out")
        (self.folder / "out").mkdir()
        for name, content in self.before.items():
            if name.startswith("out/"):
                (self.folder / name).write_bytes(content)
        return changes

    def result_of(self, command):
        done = self.run(command)
        assert done.returncode == 0, done.stderr
        return self.take_changes()


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path / "site")


def assert_whole(changes, complete):
    """Each file that changed is the complete new one, and a folder never comes without its parts."""
    for name, content in changes.items():
        if name.endswith(".html"):  # it holds timings
            assert content.rstrip().endswith(b"</html>")
        else:
            assert content == complete.get(name.replace(".1.data", ".data")), name
    assert len({name in changes for name in complete if name.startswith("out/outputs/")}) <= 1


def interruptions(site, command, fault):
    """Runs the command with a fault at each of its changes in turn. Yields the system call and the process."""
    log = site.folder.parent / "calls"
    if not shutil.which("strace") or subprocess.run(["strace", "-o", log, "true"], check=False).returncode:
        pytest.skip("strace is missing, or may not trace")
    if not has_unnamed_files(site.folder):
        pytest.skip("this file system has no unnamed files")
    tracer = ["strace", "-o", log, "-e", f"trace={','.join(CHANGES)}"]
    assert site.run(command, tracer).returncode == 0
    site.take_changes()
    lines = log.read_text().splitlines()
    calls = [line.partition("(")[0] for line in lines if "(" in line and not line.startswith("write(2,")]
    assert "fsync" in calls
    for name, group in itertools.groupby(sorted(calls)):
        for number, _ in enumerate(group, 1):
            yield name, site.run(command, [*tracer, "-e", f"inject={name}:{fault}:when={number}"])


@pytest.mark.parametrize("name", COMMANDS)
def test_a_kill_at_any_moment_leaves_whole_files(site, name):
    complete = site.result_of(COMMANDS[name])
    for system_call, done in interruptions(site, COMMANDS[name], "signal=KILL"):
        assert done.returncode == -signal.SIGKILL
        changes = site.take_changes()
        assert_whole({name: content for name, content in changes.items() if not is_hidden(name)}, complete)
        # A file needs a second name for the instant of replacing another, and a folder for as long as it is filled.
        assert not any(map(is_hidden, changes)) or system_call.startswith("rename") or "folder" in name


@pytest.mark.parametrize("name", COMMANDS)
def test_a_disk_that_is_full_at_any_moment_leaves_whole_files(site, name):
    command = COMMANDS[name] + " --json"
    complete, refusals = site.result_of(command), 0
    for system_call, done in interruptions(site, command, "error=ENOSPC"):
        changes = site.take_changes()
        assert_whole(changes, complete)
        if done.returncode == 0:
            assert {name.replace(".1.data", ".data") for name in changes} == complete.keys(), system_call
        else:
            assert (done.returncode, "cannot be written" in done.stderr) == (2, True), done.stderr
            refusals += 1
    assert refusals >= 3


@pytest.mark.parametrize("name", COMMANDS)
def test_a_write_that_stops_halfway_changes_nothing(site, name):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))

    done = site.run(COMMANDS[name], preexec_fn=limit)
    assert (done.returncode, "out/" in done.stderr, "cannot be written" in done.stderr) == (2, True, True)
    assert site.take_changes() == {}


def test_a_job_that_is_killed_leaves_no_temporary_data(site):
    """The samples are too large to be kept in memory, and the first write to their file ends the process."""
    if not has_unnamed_files(site.folder):
        pytest.skip("this file system has no unnamed files")
    (folder := site.folder.parent / "large").mkdir()
    model = build("g (float[1,1,2048,2048] x, float[1,1,1,1] w) => (float[1,1,2048,2048] y) { y = Conv(x, w) }", "w")
    job = Job(folder, model, {"x": np.arange(8, dtype="f").repeat(2048 * 2048).reshape(8, 1, 1, 2048, 2048)})

    def limit():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    done = site.run(f"../large/{job.model.name} --data ../large/{job.data.name} -o out/model.onnx", preexec_fn=limit)
    assert done.returncode == -signal.SIGXFSZ, done.stderr
    assert site.take_changes() == {}


@pytest.mark.parametrize(
    "command",
    [
        f"model.onnx {DATA} -o {{}}",
        f"model.onnx {DATA} -o out/new.onnx --save-plan {{}}",
        f"model.onnx {DATA} -o out/new.onnx --html {{}}",
        f"calibrate model.onnx {DATA} -o {{}}",
        f"compare int8.onnx model.onnx {DATA} --html {{}}",
        f"run model.onnx {DATA} -o {{}}",
    ],
)
def test_no_output_replaces_an_input_under_any_name(site, command):
    (site.folder / "link").symlink_to("weights")
    (site.folder / "twin.npz").hardlink_to(site.folder / "model.onnx")
    site.before = contents(site.folder)
    for target in ("model.onnx", "weights", "data.npz", "link", "twin.npz", "out/../weights"):
        done = site.run(command.format(target))
        assert (done.returncode, "would replace" in done.stderr) == (2, True), target
    assert site.take_changes() == {}


@pytest.mark.parametrize(
    "command",
    [
        "convert out/model.onnx --format qdq -o out/model.onnx.data",
        "run model.onnx --data samples -o samples/0.npz",
        f"model.onnx {DATA} -o out/new.onnx --external-data --save-plan out/new.onnx.data",
        f"model.onnx {DATA} -o out/model.onnx --external-data --html out/model.onnx.1.data",
        f"model.onnx {DATA} -o out/new.onnx --save-plan same/new.onnx",
    ],
)
def test_no_output_replaces_a_part_of_another_file(site, command):
    (site.folder / "same").symlink_to("out")
    (site.folder / "samples").mkdir()
    np.savez(site.folder / "samples/0.npz", x=site.job.samples["x"][0])
    before = contents(site.folder)
    done = site.run(command)
    assert (done.returncode, "would replace" in done.stderr) == (2, True)
    assert contents(site.folder) == before


def test_an_earlier_output_beside_the_samples_is_replaced(site):
    np.savez(site.folder / "out/outputs.npz", x=site.job.samples["x"][0])
    assert site.run("model.onnx --data out -o out/model.onnx").returncode == 0
    assert "out/model.onnx" in site.take_changes()


@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
def test_paths_may_have_spaces_and_any_letters(tmp_path, monkeypatch, locale):
    site = Site(tmp_path / "größe 模型 {0} %s")
    monkeypatch.setenv("LC_ALL", locale)
    model, statistics, plan, page, outputs = (
        site.folder / f"ein é 🙂{suffix}" for suffix in (".onnx", " stats", ".json", ".html", ".npz")
    )
    source, data = site.job.model, ("--data", site.job.data)
    for words in (
        ("calibrate", source, *data, "-o", statistics),
        (source, "--stats", statistics, "-o", model, "--save-plan", plan),
        (source, "--plan", plan, "-o", model, "--external-data"),
        ("compare", source, model, *data, "--html", page),
        ("run", model, *data, "-o", outputs),
        ("inspect", model),
    ):
        done = call(*words, "--json")
        assert done.returncode == 0, done.stderr
    assert model.name in page.read_text(encoding="utf-8")
    np.testing.assert_allclose(np.load(outputs)["y"], run_ort(model, site.job.samples)["y"], atol=0.02)


def host_with_locale(folder, name):
    """The environment in which the program starts as a host does that has adopted its user's locale."""
    source = folder / "host.cpp"
    source.write_text("""#include <clocale>
        #include <cstdlib>
        #include <locale>
        static const bool adopted = [] {
          std::locale::global(std::locale(""));  // which calls setlocale too
          if (*std::localeconv()->decimal_point != ',') std::abort();
          return true;
        }();""")
    compiler = os.environ.get("CXX", "c++")
    if not shutil.which("localedef") or not shutil.which(compiler):
        pytest.skip("localedef or a compiler is missing")
    if subprocess.run(["localedef", "-i", name, "-f", "ISO-8859-9", folder / name], check=False).returncode:
        pytest.skip("the sources of the locales are missing")
    # It is linked to no C++ library, and so takes the program's.
    subprocess.run([compiler, "-shared", "-fPIC", "-nostdlib", source, "-o", folder / "host.so"], check=True)
    return {"LOCPATH": str(folder), "LC_ALL": name, "LD_PRELOAD": str(folder / "host.so")}


def test_the_locale_changes_no_number(site):
    """Turkish has a decimal comma, a point between thousands, and an I whose small letter is no i."""
    environment = host_with_locale(site.folder.parent, "tr_TR")
    site.job.quantize("--save-plan", site.folder / "plan")
    assert site.run(f"calibrate model.onnx {DATA} -o stats").returncode == 0
    site.before = contents(site.folder)
    for command in [
        *COMMANDS.values(),
        *(f"model.onnx -o out/model.onnx {stored}" for stored in ("--plan plan", "--stats stats")),
    ]:
        plain, expected = site.run(command), site.take_changes()
        done = site.run(command, environment=environment)
        assert done.returncode == 0, done.stderr
        changes = site.take_changes()
        assert changes.keys() == expected.keys()
        assert_whole(changes, expected)
        assert done.stdout == plain.stdout or command.startswith("compare")  # which prints timings
