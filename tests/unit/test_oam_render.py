"""OAM's controllers, rendered with no cluster."""

import pytest

from towline import DefinitionError
from towline.oam import oam_operator
from towline.testing import InvalidObject, render

OAM = "core.oam.dev/v1alpha2"
FOO = {"apiVersion": "example.com/v1", "kind": "Foo"}
SCALER = {"apiVersion": OAM, "kind": "ManualScalerTrait", "spec": {"replicaCount": 3}}

operator = oam_operator([("example.com/v1", "Foo"), ("apps/v1", "Deployment")])


def made(kind, name, api_version=OAM, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def component(name, workload=FOO, *parameters):
    return made("Component", name, spec={"workload": workload, "parameters": list(parameters)})


def foo(name, **fields):
    return FOO | {"metadata": {"name": name}, **fields}


def configure(*uses, observed=(), **metadata):
    configuration = made("ApplicationConfiguration", "app", spec={"components": list(uses)})
    configuration["metadata"] |= metadata
    return render(operator, configuration, observed)


def test_parameters_names_and_labels():
    size = {"name": "size", "fieldPaths": ["spec.a", "spec.b[0].c"], "required": True}
    use = {"componentName": "web", "parameterValues": [{"name": "size", "value": 2}]}
    done = configure(
        use | {"traits": [{"trait": FOO}, {"trait": FOO}]},
        observed=[component("web", FOO, size)],
        labels={"team": "a"},
        annotations={"note": "b", "kubectl.kubernetes.io/last-applied-configuration": "{}"},
    )
    workload, first, second = done.children
    assert workload["spec"] == {"a": 2, "b": [{"c": 2}]}
    assert workload["metadata"] == {
        "name": "web",
        "namespace": "default",
        "annotations": {"note": "b"},
        "labels": {
            "team": "a",
            "app.oam.dev/name": "app",
            "app.oam.dev/component": "web",
            "app.oam.dev/resourceType": "WORKLOAD",
        },
    }
    assert first["metadata"]["name"].startswith("web-foo-")
    assert first["metadata"]["name"] != second["metadata"]["name"]
    assert first["metadata"]["labels"]["app.oam.dev/resourceType"] == "TRAIT"


@pytest.mark.parametrize(
    ("use", "workload", "says"),
    [
        ({"parameterValues": []}, FOO, 'the parameter "p" is required'),
        ({"parameterValues": [{"name": n, "value": 1} for n in "pq"]}, FOO, 'no parameter "q"'),
        ({}, FOO | {"spec": "text"}, "spec is a string, not an object"),
        ({}, {"apiVersion": "v1", "kind": "Secret"}, 'oam_operator(kinds=[("v1", "Secret")])'),
        ({"revisionName": "bad-v1"}, FOO, "either componentName or revisionName"),
        ({"dataInputs": [{"valueFrom": {"dataOutputName": "x"}}]}, FOO, 'no data output "x"'),
    ],
)
def test_a_mistake_fails_that_component_alone(use, workload, says):
    parameter = {"name": "p", "fieldPaths": ["spec.p"], "required": True}
    bad = {"componentName": "bad", "parameterValues": [{"name": "p", "value": 1}]} | use
    observed = [component("bad", workload, parameter), component("good")]
    done = configure(bad, {"componentName": "good"}, observed=observed)
    assert says in done.failed["bad"] and list(done.slots) == ["good"]


@pytest.mark.parametrize(
    ("name", "spec", "result"),
    [
        ("foos.example.com", {}, {"for": FOO | {"name": "web"}}),
        ("alias", {"definitionRef": {"name": "foos.example.com"}}, {"for": FOO | {"name": "web"}}),
        ("bars.example.com", {}, None),
    ],
)
def test_a_trait_gets_the_workloads_reference_where_its_definition_says(name, spec, result):
    definition = made("TraitDefinition", name, spec=spec | {"workloadRefPath": "spec.for"})
    use = {"componentName": "web", "traits": [{"trait": FOO}]}
    assert configure(use, observed=[component("web"), definition])["web/foo"].get("spec") == result


def test_a_scaler_sets_a_deployments_replicas_and_refuses_what_it_can_not_scale():
    uses = [{"componentName": name, "traits": [{"trait": SCALER}]} for name in ("web", "foo")]
    deployment = {"apiVersion": "apps/v1", "kind": "Deployment"}
    done = configure(*uses, observed=[component("web", deployment), component("foo")])
    assert done["web"]["spec"] == {"replicas": 3}
    assert list(done.failed) == ["foo/manualscalertrait"]


def flow(status, conditions=(), input_conditions=(), sink=None):
    output = {"name": "out", "fieldPath": "status.out", "conditions": list(conditions)}
    wanted = {"valueFrom": {"dataOutputName": "out"}, "toFieldPaths": ["spec.in"]}
    wanted["conditions"] = list(input_conditions)
    return configure(
        {"componentName": "sink", "dataInputs": [wanted], "traits": [{"trait": FOO}]},
        {"componentName": "source", "dataOutputs": [output]},
        observed=[
            component("sink"),
            component("source"),
            foo("source", status=status),
            *(sink or ()),
        ],
        labels={"want": "up"},
    )


STATE, WANTED = {"fieldPath": "status.state"}, {"valueFrom": {"fieldPath": "metadata.labels.want"}}


@pytest.mark.parametrize(
    ("status", "conditions", "flows"),
    [
        ({}, [], False),
        ({"out": ""}, [], False),
        ({"out": 0}, [], True),
        ({"out": False}, [], True),
        ({"out": "a"}, [{"op": "eq", "value": "a"}], True),
        ({"out": "a"}, [{"op": "eq", "value": "a"}, {"op": "notEq", "value": "a"}], False),
        ({"out": "a"}, [{"op": "notEq", "value": "b"}], True),
        ({"out": "a"}, [{"op": "notEq", "value": "b"} | STATE], False),
        ({"out": "a", "state": 3}, [{"op": "eq", "value": "3"} | STATE], True),
        ({"out": "a", "state": True}, [{"op": "eq", "value": "true"} | STATE], True),
        ({"out": "a", "state": ""}, [{"op": "notEmpty"} | STATE], False),
        ({"out": "", "state": "x"}, [{"op": "notEmpty"} | STATE], True),
        ({"out": "a", "state": "up"}, [{"op": "eq"} | WANTED | STATE], True),
        ({"out": "a", "state": "down"}, [{"op": "eq"} | WANTED | STATE], False),
    ],
)
def test_an_output_flows_once_its_conditions_hold_and_holds_back_only_its_receiver(
    status, conditions, flows
):
    done = flow(status, conditions)
    assert done["source"] and done["sink/foo"]
    if flows:
        assert done["sink"]["spec"] == {"in": status["out"]}
    else:
        assert done.status["dependency"]["unsatisfied"][0]["reason"] == done.waiting["sink"]


def test_an_inputs_conditions_test_the_receiver_and_pass_while_it_is_absent():
    conditions = [{"op": "eq", "value": "open"} | STATE]
    assert flow({"out": 1}, input_conditions=conditions)["sink"]
    for state, flows in (("open", True), ("shut", False)):
        sink = foo("sink", status={"state": state})
        sink["metadata"]["annotations"] = {"towline.dev/slot": "sink"}
        assert ("sink" in flow({"out": 1}, (), conditions, [sink]).slots) is flows


def test_old_revisions_go_unless_pinned():
    def revision(number):
        found = made("ControllerRevision", f"web-v{number}", "apps/v1", revision=number)
        found["metadata"]["annotations"] = {"towline.dev/slot": "revisions"}
        return found | {"data": {"spec": {"workload": FOO | {"n": number}}}}

    pin = made("ApplicationConfiguration", "old", spec={"components": [{"revisionName": "web-v2"}]})
    done = render(operator, component("web"), [*map(revision, range(1, 56)), pin])
    assert [each["revision"] for each in done.children] == [2, *range(7, 57)]
    assert done.status["latestRevision"] == {"name": "web-v56", "revision": 56}


def workload(*observed, **container):
    spec = {"containers": [{"name": "c", "image": "i", **container}], "osType": "linux"}
    return render(operator, made("ContainerizedWorkload", "web", spec=spec), observed)


def test_every_field_of_a_container_reaches_the_pod():
    same = {
        "command": ["run"],
        "args": ["-v"],
        "ports": [{"name": "dns", "containerPort": 53, "protocol": "UDP"}],
        "livenessProbe": {"tcpSocket": {"port": 53}, "periodSeconds": 5},
        "readinessProbe": {"httpGet": {"path": "/", "port": 80}},
    }
    secret = {"name": "s", "key": "k"}
    done = workload(
        **same,
        env=[{"name": "A", "value": ""}, {"name": "B", "fromSecret": secret}],
        imagePullSecret="pull",
        resources={
            "cpu": {"required": "0.5"},
            "gpu": {"required": 1},
            "volumes": [{"name": "tmp", "mountPath": "/tmp", "accessMode": "RO"}],
        },
    )
    assert done["deployment"]["spec"]["template"]["spec"] == {
        "containers": [
            {
                "name": "c",
                "image": "i",
                **same,
                "env": [
                    {"name": "A", "value": ""},
                    {"name": "B", "valueFrom": {"secretKeyRef": secret}},
                ],
                "resources": {"requests": {"cpu": "0.5"}, "limits": {"nvidia.com/gpu": 1}},
                "volumeMounts": [{"name": "tmp", "mountPath": "/tmp", "readOnly": True}],
            }
        ],
        "volumes": [{"name": "tmp", "emptyDir": {}}],
        "imagePullSecrets": [{"name": "pull"}],
        "nodeSelector": {"kubernetes.io/os": "linux"},
    }
    assert done["service"]["spec"]["ports"] == [
        {"name": "dns", "port": 53, "targetPort": 53, "protocol": "UDP"}
    ]


def test_a_changed_config_file_makes_new_pods():
    one, other = (workload(config=[{"path": "/a", "value": value}]) for value in "xy")
    assert one["deployment"]["spec"]["template"] != other["deployment"]["spec"]["template"]
    assert one["files"]["metadata"] == other["files"]["metadata"]
    assert one.slots["service"] == []


def test_what_a_workload_can_not_have_is_refused_by_name():
    disk = {"name": "data", "mountPath": "/d", "disk": {"required": "1Gi"}}
    assert "not supported" in workload(resources={"volumes": [disk]}).failed["deployment"]
    assert "value or fromSecret" in workload(config=[{"path": "/a"}]).failed["deployment"]
    reference = {"apiVersion": OAM, "kind": "ContainerizedWorkload", "name": "web"}
    specs = ({"replicaCount": count, "workloadRef": reference} for count in (1, 2))
    scalers = (made("ManualScalerTrait", f"n{spec['replicaCount']}", spec=spec) for spec in specs)
    assert "n1 and n2 disagree" in workload(*scalers).failed["deployment"]


def test_kinds_must_be_a_list_of_pairs():
    with pytest.raises(DefinitionError, match="write a list of them"):
        oam_operator(("example.com/v1", "Foo"))


@pytest.mark.parametrize("version", ["v1beta1", "v1alpha2"])
def test_a_kubevela_application_is_told_which_oam_this_is(version):
    vela = {"apiVersion": f"core.oam.dev/{version}", "kind": "Application"}
    with pytest.raises(InvalidObject, match=r"is KubeVela's, .* means core.oam.dev/v1alpha2"):
        render("towline.oam", vela | {"metadata": {"name": "shop"}, "spec": {"components": []}})
