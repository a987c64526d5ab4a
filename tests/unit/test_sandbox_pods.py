import pytest

from towline.sandbox.pods import FAIL, HOLD, next_status

NOW = "2030-01-01T00:00:00Z"


def pod(policy="Always", **metadata):
    containers = [{"name": "main", "image": "example"}]
    return {"metadata": metadata, "spec": {"restartPolicy": policy, "containers": containers}}


@pytest.mark.parametrize(
    ("before", "phase", "ready"),
    [
        pytest.param(pod(), "Running", "True", id="a server runs"),
        pytest.param(pod("Never"), "Succeeded", "False", id="a task finishes"),
        pytest.param(pod("OnFailure"), "Succeeded", "False", id="so does one that would retry"),
        pytest.param(pod("Never", annotations={FAIL: ""}), "Failed", "False", id="a task fails"),
        pytest.param(pod(annotations={FAIL: ""}), "Running", "False", id="a server crash-loops"),
        pytest.param(
            pod("Never", annotations={HOLD: ""}, deletionTimestamp=NOW, finalizers=["job"]),
            "Failed",
            "False",
            id="a deleted Pod gets the final phase that its Job waits for",
        ),
    ],
)
def test_a_pod_settles_in_one_write(before, phase, ready):
    status = next_status(before, NOW)
    conditions = {each["type"]: each["status"] for each in status["conditions"]}
    assert (status["phase"], conditions["Ready"]) == (phase, ready)
    assert next_status({**before, "status": status}, NOW) is None


def test_hold_comes_before_fail():
    assert next_status(pod("Never", annotations={HOLD: "", FAIL: ""}), NOW) is None


def test_other_controllers_conditions_are_kept():
    gate = {"type": "example.com/gate", "status": "True"}
    assert gate in next_status({**pod(), "status": {"conditions": [gate]}}, NOW)["conditions"]
