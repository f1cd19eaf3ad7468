import json
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest

import keras_ctr as ctr
from keras_ctr.agents import DRNAgent

FIXTURE = Path(__file__).parents[1] / "fixtures" / "agent_v1" / "agent.npz"


def play(shop, agent, requests, waiting):
    """Feedback comes two requests late, and never for one slate in five."""
    waiting, slates = list(waiting), []
    for n in requests:
        slates.append(shop.ask(agent, n))
        waiting += slates[-1:] * (n % 5 != 0)
        if len(waiting) > 2:
            agent.observe(late := waiting.pop(0), shop.clicks(late))
    return [slate.to_json() for slate in slates], waiting


@pytest.mark.slow
def test_a_loaded_agent_continues_exactly(shop, tmp_path):
    network = shop.network(dropout=0.2, batch_norm=True)
    schedule = {"minor_every": 3, "major_every": timedelta(minutes=5), "major_steps": 7}
    agent = shop.agent(network, memory_size=12, max_users=6, seed=None, **schedule)
    agent.fit(shop.log, user="user", time="at", label="clicked", epochs=1)
    _, waiting = play(shop, agent, range(22), [])
    agent.save(tmp_path / "new" / "agent")
    loaded = DRNAgent.load(tmp_path / "new" / "agent")

    steps = agent._learner.steps
    assert play(shop, loaded, range(22, 60), waiting)[0] == play(shop, agent, range(22, 60), waiting)[0]
    assert agent._learner.steps > steps + 25
    np.testing.assert_equal(loaded.network.get_weights(), agent.network.get_weights())
    assert loaded.replay() == agent.replay()


def test_a_failed_save_leaves_the_earlier_file(shop, tmp_path, monkeypatch):
    agent, path = shop.agent(discount=0), tmp_path / "agent.npz"
    agent.save(path)
    earlier = path.read_bytes()

    def fill_the_disk(file, **arrays):
        file.write(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        agent.save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == earlier
    assert DRNAgent.load(path).replay() is None


def test_version_1_opens_and_takes_feedback_on_its_open_slate():
    agent = DRNAgent.load(FIXTURE)
    answered, waiting = agent._memory.slates
    assert not agent.observe(answered, [0, 0])
    assert agent.observe(waiting, [0, 1])
    assert np.isfinite(agent.replay(steps=1))
    assert ctr.Schema.from_model(agent.network).encoding("item").values == ("a", "b", "c")
    assert (agent._settings.retention_weight, agent._settings.optimism) == (0, 0)


def test_version_2_opens_with_what_it_knew_of_returns_and_showings():
    """Its log had 200 requests of one item each, and every user who was shown "c" left."""
    agent = DRNAgent.load(FIXTURE.parents[1] / "agent_v2" / "agent.npz")
    ((_, items, pulls),) = agent._retention.pull
    assert items[pulls.argmin()] == 2 + ctr.Schema.from_model(agent.network).encoding("item").values.index(
        "c"
    )
    assert (
        agent._optimism.counts[0].sum() == len(agent._retention.outcomes) + len(agent._memory.watched) == 200
    )


def test_other_files_are_refused(tmp_path):
    arrays = dict(np.load(FIXTURE))
    record = {**json.loads(arrays["record"].tobytes()), "format_version": 3}
    np.savez(tmp_path / "newer.npz", **{**arrays, "record": np.frombuffer(json.dumps(record).encode(), "u1")})
    (tmp_path / "cut").write_bytes(FIXTURE.read_bytes()[:5000])
    (tmp_path / "empty").touch()
    arrays["model"].tofile(tmp_path / "model.keras")
    messages = {"newer.npz": "version 3.*Upgrade", ".": "is a folder"}
    for name in ("newer.npz", ".", "cut", "empty", "model.keras"):
        with pytest.raises(ValueError, match=messages.get(name, "not a saved agent")):
            DRNAgent.load(tmp_path / name)
    with pytest.raises(FileNotFoundError):
        DRNAgent.load(tmp_path / "absent")


@pytest.mark.slow
def test_another_process_continues_exactly(shop, tmp_path):
    agent = shop.agent(major_every=2, major_steps=2)
    play(shop, agent, range(10), [])
    agent.save(tmp_path / "agent")
    script = "import sys, keras_ctr; print(repr(keras_ctr.agents.DRNAgent.load(sys.argv[1]).replay(30)))"
    child = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "agent"], capture_output=True, check=True
    )
    assert float(child.stdout) == agent.replay(30)


@pytest.mark.slow
@pytest.mark.loader
def test_publishing_serves_the_latest_weights_as_the_next_version(shop, tmp_path):
    agent = shop.agent()
    assert agent.publish(tmp_path / "feed") == tmp_path / "feed" / "1"
    agent.fit(shop.log, user="user", time="at", label="clicked", epochs=2)
    assert agent.publish(tmp_path / "feed", sample=shop.log) == tmp_path / "feed" / "2"
    with ctr.export.local_server(tmp_path / "feed", name="feed", port=0) as url:
        served = ctr.export.Client(url, "feed").rank(shop.state(3), shop.candidates(3))
    np.testing.assert_allclose(
        served, shop.q_values(agent.network, shop.state(3), shop.candidates(3)), atol=1e-6
    )
