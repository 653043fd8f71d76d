import errno
import json
import os
import random
import stat
import uuid

import pytest

import distboost as db
from distboost import files
from distboost.direct_writes import BLOCK_BYTES
from tests.training.runs import At, raw, run


@pytest.fixture(scope="module")
def s3_options():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
    server.start()
    endpoint = "{}:{}".format(*server.get_host_and_port())
    yield f"?endpoint_override={endpoint}&scheme=http&region=us-east-1&allow_bucket_creation=true"
    server.stop()


@pytest.fixture
def bucket(s3_options):
    uri = f"s3://name:hush@{uuid.uuid4().hex}{s3_options}"
    filesystem, inner = files.resolve(uri)
    filesystem.create_dir(inner)
    return uri


@pytest.fixture(params=["local", "file", "s3"])
def folder(request, tmp_path):
    if request.param == "s3":
        return request.getfixturevalue("bucket")
    return str(tmp_path) if request.param == "local" else f"file://{tmp_path}"


def test_a_file_appears_whole_or_not_at_all(folder):
    inner = files.join(folder, "new")
    path = files.join(inner, "50% of é.gz")
    assert (files.exists(path), files.list_names(inner)) == (False, [])
    files.check_writable(path)
    files.write_atomically(path, b"o", b"ld")
    with pytest.raises(KeyboardInterrupt), files.atomic_output(path) as stream:
        stream.write(b"new")
        raise KeyboardInterrupt
    assert (files.read_bytes(path), files.list_names(inner)) == (b"old", ["50% of é.gz"])
    files.duplicate(path, files.join(inner, "copy"))
    files.write_atomically(path, b"new")
    assert files.read_bytes(files.join(inner, "copy")) == b"old"
    files.remove(path)
    files.remove(path)
    assert files.list_names(inner) == ["copy"]


@pytest.mark.parametrize("direct_write", ["whole", "short", "refused"])
@pytest.mark.parametrize("sizes", [[BLOCK_BYTES], [5, 0, 2 * BLOCK_BYTES, BLOCK_BYTES - 5, 777]])
def test_large_files_arrive_whole_whatever_becomes_of_direct_writes(tmp_path, monkeypatch, direct_write, sizes):
    def write(descriptor, data, real=os.write):
        if direct_write == "refused":
            raise OSError(errno.EINVAL, "not on this file system")
        return real(descriptor, data if direct_write == "whole" else memoryview(data)[:4096])

    pieces = [random.Random(size).randbytes(size) for size in sizes]
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", write)
        files.write_atomically(tmp_path / "file", *pieces)
    assert (tmp_path / "file").read_bytes() == b"".join(pieces)


def test_replacing_keeps_links_permissions_and_devices(tmp_path):
    target, link, pipe = tmp_path / "target", tmp_path / "link", tmp_path / "pipe"
    target.touch(0o600)
    link.symlink_to(target)
    files.write_atomically(link, b"new")
    assert (link.is_symlink(), target.read_bytes(), stat.S_IMODE(target.stat().st_mode)) == (True, b"new", 0o600)
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        files.write_atomically(pipe, b"through")
        assert reader.read() == b"through"


@pytest.mark.parametrize(("name", "left"), [("%04d.ubj", ["0010.ubj", "0012.ubj"]), ("m", ["m", "m.previous"])])
def test_a_run_on_s3_saves_prunes_logs_and_resumes(bucket, name, left):
    folder, log, summary = files.join(bucket, "run"), files.join(bucket, "log.jsonl"), {}
    options = {"save_period": 5, "save_name": files.join(folder, name), "keep_checkpoints": 2, "log_file": log}
    run(12, callbacks=[At(7)], **options)
    with pytest.raises(db.CheckpointError, match="exists already"):
        run(12, **options)
    assert raw(run(12, resume=True, summary=summary, **options)) == raw(run(12))
    assert (summary["resumed_from"], sorted(files.list_names(folder))) == (7, left)
    lines = files.read_bytes(log).splitlines()
    assert [event["round"] for event in map(json.loads, lines) if event["event"] == "round"] == list(range(1, 13))
    assert b"hush" not in b"".join(lines)


def test_a_missing_bucket_or_file_system_is_refused_without_showing_keys(s3_options):
    for uri in (f"s3://name:hush@absent/model{s3_options}", "nowhere://name:hush@absent/model?key=hush"):
        with pytest.raises(db.CheckpointError, match=r"Cannot write checkpoints to \w+://absent/model") as caught:
            run(1, save_name=uri)
        assert "hush" not in str(caught.value)
