"""The deployment kit in the top-level export/ folder."""

import json
import runpy
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import yaml
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, wrappers_pb2
from tensorflow_serving.config import model_server_config_pb2

import keras_ctr as ctr

KIT = Path(__file__).parents[2] / "export"


def read_model_config(name):
    parsed = text_format.Parse(
        (KIT / "config" / name).read_text(), model_server_config_pb2.ModelServerConfig()
    )
    (config,) = parsed.model_config_list.config
    return config


def test_the_kit_serves_the_newest_version():
    config = read_model_config("models.config")
    assert (config.name, config.model_platform, dict(config.version_labels)) == ("ctr", "tensorflow", {})
    assert config.model_version_policy.WhichOneof("policy_choice") == "latest"


def test_the_canary_config_labels_only_versions_that_it_loads():
    config = read_model_config("canary.example.config")
    assert (config.name, dict(config.version_labels)) == ("ctr", {"stable": 1, "canary": 2})
    assert list(config.model_version_policy.specific.versions) == [1, 2]


def test_the_batching_config_takes_the_clients_requests_and_never_pads():
    # The server's package lacks this message, so its fields are declared here.
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(wrappers_pb2.DESCRIPTOR.serialized_pb)
    file = descriptor_pb2.FileDescriptorProto(
        name="batching.proto", dependency=[wrappers_pb2.DESCRIPTOR.name]
    )
    message = file.message_type.add(name="BatchingParameters")
    for number, name in enumerate(["max_batch_size", "batch_timeout_micros", "max_enqueued_batches"], 1):
        message.field.add(
            name=name, number=number, type="TYPE_MESSAGE", type_name=".google.protobuf.Int64Value"
        )
    message.field.add(name="pad_variable_length_inputs", number=7, type="TYPE_BOOL")
    pool.Add(file)
    parameters = message_factory.GetMessageClass(pool.FindMessageTypeByName("BatchingParameters"))()
    text_format.Parse((KIT / "config" / "batching.config").read_text(), parameters)
    assert parameters.max_batch_size.value >= ctr.export.Client.__init__.__kwdefaults__["batch_size"]
    assert not parameters.pad_variable_length_inputs


def test_compose_and_the_dockerfile_agree_with_the_config_and_do_not_batch():
    service = yaml.safe_load((KIT / "compose.yaml").read_text())["services"]["serving"]
    dockerfile = (KIT / "Dockerfile").read_text().splitlines()
    (command,) = [json.loads(line.removeprefix("CMD")) for line in dockerfile if line.startswith("CMD")]
    for flags in (service["command"], command):
        assert "--model_config_file=/config/models.config" in flags
        assert "--allow_version_labels_for_unavailable_models=true" in flags
        assert not any("batching" in flag for flag in flags)
    needed = {"/config", read_model_config("models.config").base_path}
    assert {volume.split(":")[-2] for volume in service["volumes"]} == needed
    assert {line.split()[-1] for line in dockerfile if line.startswith("COPY")} == needed
    assert service["ports"] == ["127.0.0.1:8501:8501"]


def test_the_script_exports_a_keras_file(tiny, tmp_path, monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["export_model.py", *map(str, arguments)])
        runpy.run_path(str(KIT / "export_model.py"), run_name="__main__")

    tiny.models[0].save(tmp_path / "model.keras")
    run(tmp_path / "model.keras", tmp_path / "ctr", "--candidate-columns", "item")
    assert capsys.readouterr().out == f"{tmp_path / 'ctr' / '1'}\n"
    with ctr.export.local_server(tmp_path / "ctr") as url:
        scores = ctr.export.Client(url, "ctr").rank({"user": "a"}, {"item": ["x"]})
    np.testing.assert_allclose(scores, tiny.scores[0][:1], atol=1e-5)
    with pytest.raises(SystemExit, match=r"Error: .*absent\.keras"):
        run(tmp_path / "absent.keras", tmp_path / "ctr")


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_curl_examples_get_an_answer_on_each_route(served, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    command = ["bash", KIT / "curl_examples.sh", served.version, f"{served.url}/v1/models/ctr"]
    printed, keys = subprocess.check_output(command, text=True), []
    while printed := printed.lstrip():
        reply, end = json.JSONDecoder().raw_decode(printed)
        printed, keys = printed[end:], [*keys, min(reply)]
    assert keys == [
        "model_version_status",
        "metadata",
        "predictions",
        "predictions",
        "results",
        "predictions",
    ]
