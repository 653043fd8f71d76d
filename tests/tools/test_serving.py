"""docs/serving.md from top to bottom, with Ray Data and Ray Serve on an embedded Ray that stays on loopback."""

import json
import socket

import psutil
import pyarrow as pa
import pytest
import ray
import requests
from ray import serve
from ray.serve._private.constants import RAY_SERVE_ENABLE_HA_PROXY

from tests.docs.pages import ROOT, blocks
from tests.docs.test_manual_examples import commands, compiled, run_command

PAGE = ROOT / "docs" / "serving.md"


def deployment_on_loopback(deployment):
    """Ray Serve has no setting for the gRPC port that each replica opens on all interfaces once it is constructed."""

    def decorate(served):
        class OnLoopback(served):
            def __init__(self, *arguments):
                from ray.serve._private import replica

                add_port = replica.add_port_to_grpc_server
                replica.add_port_to_grpc_server = lambda server, _: add_port(server, "127.0.0.1:0")
                super().__init__(*arguments)

        return deployment(OnLoopback)

    return decorate


@pytest.fixture(scope="module")
def port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture(scope="module")
def page(ray_workers, port, tmp_path_factory):
    """The page's variables. Its deployment goes on running, on a free port."""
    assert not RAY_SERVE_ENABLE_HA_PROXY, "Unset this variable, which makes the proxy listen on all interfaces."
    ray_workers.group()
    namespace = {"__name__": "manual"}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("serving"))
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setattr(serve, "deployment", deployment_on_loopback(serve.deployment))
        try:
            for block in blocks(PAGE):
                if block.language == "python":
                    exec(compiled(PAGE, block._replace(code=block.code.replace("8000", str(port)))), namespace)
                else:
                    for line in commands(block):
                        run_command(line)
            yield namespace
        finally:
            serve.shutdown()


def post(port, body):
    return requests.post(f"http://127.0.0.1:{port}", body, timeout=60)


def test_nothing_listens_beyond_loopback(page):
    sockets = [each for child in psutil.Process().children(recursive=True) for each in child.net_connections("tcp")]
    addresses = {each.laddr.ip.removeprefix("::ffff:") for each in sockets if each.status == psutil.CONN_LISTEN}
    assert addresses == {"127.0.0.1"}


def test_ray_data_scores_every_row(page):
    assert sorted(page["scored"]["prediction"]) == sorted(page["model"].predict(page["later"]))


def test_arrow_batches_keep_the_missing_values_of_a_category_column(page):
    model, later = page["model"], page["later"]
    rows = later.assign(status=later["status"].where(later["wind"] % 2 == 0).astype("category"))
    dataset = ray.data.from_arrow(pa.Table.from_pandas(rows))
    scored = dataset.map_batches(lambda batch: {"wind": model.predict(batch)}, batch_format="pyarrow").to_pandas()
    assert sorted(scored["wind"]) == sorted(model.predict(rows))


def test_ray_serve_scores_a_table_as_json(page, port):
    answer = post(port, page["later"].to_json(orient="records", date_format="iso"))
    assert answer.json() == {"wind": page["model"].predict(page["later"]).tolist()}
    assert post(port, "[]").json() == {"wind": []}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('{"time": "28/09/2022"}', "Column 'time', in row 0, has '28/09/2022', but the model takes a date"),
        ('{"rows": []}', "The model needs 'name'"),
        ("{", "Expecting property name"),
        (json.dumps("contract.json"), "Send a record"),
        (json.dumps(["contract.json"]), "Send a record"),
    ],
)
def test_a_bad_request_is_answered_with_its_cause(page, port, body, cause):
    answer = post(port, body)
    assert answer.status_code == 400
    assert cause in answer.json()["error"]
