"""The chart and the image under a real kubelet, on two simulated cards. `make test-dra` runs it."""

import json
import os

from real_node import RealNode  # isort: skip

import harness
from cluster import CLAIMS, PODS, SLICES, TEMPLATES, claim, request, template
from control_plane import IP
from harness import CONTEXT, OUT_OF_MEMORY, RM_NO_MEMORY, enter_own_network, fetch, uuid
from manifests import REPOSITORY

SIZES = {"seven": 7168, "thirteen": 13312, "thirty": 30720}
FIRST, SECOND = (uuid(gpu).lower() for gpu in (0, 1))
VALUES = (
    "--reset-values",
    "--set=runtimeClass.enabled=true,deviceClasses.strict.enforce=supervisor,deviceClasses.strict.priority=high",
)


def use_plugin(spec):
    del spec["resourceClaims"]
    spec["containers"][0]["resources"] = {"limits": {"gpuslice.local/slice-10g": 1}}


class Scenario(RealNode):
    assert_room = harness.Case.assert_room

    def pod_of_size(self, name, mebibytes, **more):
        self.api("POST", TEMPLATES, template(name, request(memory=f"{mebibytes}Mi", **more)))
        [tenant] = self.create_pod(name, resourceClaimTemplateName=name)
        return tenant

    def assert_all_are_held(self):
        for name, size in SIZES.items():
            self.assertEqual(self.tenants[name].do("view").total, size)
            self.assert_room(self.tenants[name], size - CONTEXT)
            self.assertEqual(self.restarts(name), [0])

    def assert_cannot_fill_the_node(self, name):
        script = "cd /var/lib/gpuslice/turns && head -c 20M /dev/zero >large; rm large"
        self.assertIn("No space left", self.kubectl("exec", name, "--", "sh", "-c", script).stderr)

    def metrics(self):
        return fetch(f"http://{self.ready_driver()['status']['podIP']}:9478/metrics")

    def listed(self, verb, key):
        words = f"exec --namespace=gpuslice daemonset/gpuslice -- gpuslice {verb} --json".split()
        result = self.kubectl(*words)
        self.assertEqual(result.returncode, 0, result.stderr)
        return {each["name"]: each for each in json.loads(result.stdout)[key]}

    def three_pods_share_a_card(self):
        self.install(*VALUES, "--set=config=[gpu 1]\ndra = no")
        self.ready_driver()
        self.tenants = {name: self.pod_of_size(name, size, compute=10) for name, size in SIZES.items()}
        self.runs(*SIZES)
        self.assertEqual(set(map(self.card_of, SIZES)), {FIRST})
        self.assert_all_are_held()
        self.assert_cannot_fill_the_node("seven")
        self.assertRegex(
            self.metrics(), rf'quota_bytes\{{.*pod="thirteen",container="main".*\}} {13 << 30}\n'
        )

    def containers_and_pods_share_a_claim(self):
        self.api("POST", CLAIMS, claim("common", request(memory="6Gi")))
        one, two = self.create_pod("pair", "one", "two", resourceClaimName="common")
        [three] = self.create_pod("third", resourceClaimName="common")
        self.runs("pair", "third")
        one.do("alloc plain 2048")
        three.do("alloc plain 1024")
        self.assertEqual(two.attempt("alloc plain 2048"), OUT_OF_MEMORY)
        self.assert_room(two, 3072 - 3 * CONTEXT)
        one.steps.write(b"no-such-step\n")
        self.until("a container has restarted", lambda: self.restarts("pair") == [1, 0])
        self.delete_pods("third")
        self.assert_room(one, 6144 - 2 * CONTEXT)
        self.delete_pods("pair")
        self.until("only three claims are left", lambda: len(self.leftovers()) == 3 * len(SIZES))

    def a_class_gives_its_priority_and_its_supervisor(self):
        self.api("POST", CLAIMS, claim("strict", request(device_class="strict", memory="6Gi", compute=10)))
        self.create_pod("bare", resourceClaimName="strict")
        self.describes("bare", "needs-gpuslice-runtime")
        self.delete_pods("bare")
        static, dynamic = self.create_pod(
            "strict", "static", "dynamic", runtime="gpuslice", resourceClaimName="strict"
        )
        self.runs("strict")
        dynamic.do("alloc plain 2048")
        self.assert_room(static, 4096 - CONTEXT, RM_NO_MEMORY)
        status = self.listed("status", "slices")["default/strict"]
        self.assertEqual((status["priority"], status["enforcer"]), ("high", "supervisor"))
        static.do("alloc plain 1024")
        dynamic.steps.write(b"no-such-step\n")
        self.until("a container has restarted", lambda: self.restarts("strict") == [1, 0])
        self.assert_room(dynamic, 5120 - CONTEXT)
        self.assert_room(static, 5120 - CONTEXT, RM_NO_MEMORY)
        self.delete_pods("strict")
        self.until("only three claims are left", lambda: len(self.leftovers()) == 3 * len(SIZES))
        self.assert_all_are_held()

    def refusals_show_in_kubectl_describe(self):
        def add_claim(spec):
            spec["resourceClaims"].append({"name": "more", "resourceClaimTemplateName": "seven"})
            spec["containers"][0]["resources"]["claims"].append({"name": "more"})

        self.api("POST", CLAIMS, claim("greedy", request(memory="1Gi"), parameters={"burst": True}))
        self.create_pod("greedy", resourceClaimName="greedy")
        self.create_pod("double", resourceClaimTemplateName="seven", change=add_claim)
        self.describes("greedy", "a claim can only tighten its class")
        self.describes("double", "can be in only one slice")
        self.delete_pods("greedy", "double")

    def pods_outlast_the_kubelet_and_the_driver(self):
        self.stop_kubelet()
        self.tenants["seven"].do("view")
        self.start_kubelet()
        self.until(
            "it has registered twice", lambda: self.driver_log().count("registered gpuslice.local") >= 2
        )
        self.pod_of_size("later", 1024)
        self.runs("later")
        self.assert_all_are_held()
        old = self.ready_driver()["metadata"]["name"]
        self.install(*VALUES)
        self.ready_driver(but=old)
        self.assertEqual(sorted(self.devices()), [FIRST, SECOND])
        self.assert_all_are_held()
        self.assertEqual(self.listed("history", "jobs")["default/common"]["gpus"][0]["peak_bytes"], 6 << 30)
        self.delete_pods("later")
        self.until("the new driver has cleared it away", lambda: len(self.leftovers()) == 3 * len(SIZES))

    def an_xid_keeps_the_next_pod_off_its_card(self):
        with open(self.root / "dev/xids", "a", buffering=1) as events:
            self.until(
                "a harmless one is seen", lambda: events.write("0 31\n") and "Xid 31" in self.driver_log()
            )
            self.assertEqual(self.taints(), {})
            events.write("0 79\n")
        self.until("the card is tainted", lambda: self.taints() == {FIRST: "xid-79"})
        self.pod_of_size("next", 1024)
        self.runs("next")
        self.assertEqual(self.card_of("next"), SECOND)
        self.assert_all_are_held()
        self.delete_pods("next")
        (self.root / "var/lib/gpuslice/kubernetes/faults" / uuid(0)).unlink()
        self.until("the taint has gone", lambda: not self.taints())

    def the_device_plugin_gets_only_the_card_without_claims(self):
        old = self.ready_driver()["metadata"]["name"]
        self.install(*VALUES, "--set=driver=device-plugin")
        self.ready_driver(but=old)
        self.until("one card is offered", lambda: self.allocatable().get("gpuslice.local/slice-10g") == "8")
        [fixed] = self.create_pod("fixed", "static", runtime="gpuslice", change=use_plugin)
        self.runs("fixed")
        self.assert_room(fixed, 10240, RM_NO_MEMORY)
        self.assert_all_are_held()
        old = self.ready_driver()["metadata"]["name"]
        self.install(*VALUES)
        self.ready_driver(but=old)
        self.until("the plugin's card is withheld", lambda: self.taints() == {SECOND: "device-plugin"})
        self.delete_pods("fixed")
        self.until("it has passed over", lambda: not self.taints())

    def nothing_is_left(self):
        self.delete_pods(*SIZES)
        self.assertEqual(self.items(PODS), [])
        self.until("the claims are cleared", lambda: not list(self.root.glob("run/cdi/*")))
        self.assertEqual(list(self.root.glob("var/lib/gpuslice/kubernetes/claims/*")), [])
        self.helm("uninstall", "gpuslice")
        self.until("the kubelet has removed the ResourceSlices", lambda: not self.items(SLICES))

    def the_kustomize_base_runs_too(self):
        result = self.kubectl("apply", "--kustomize", REPOSITORY / "deploy/kubernetes")
        self.assertEqual(result.returncode, 0, result.stderr)
        [tenant] = self.create_pod("plain", change=use_plugin)
        self.runs("plain")
        self.assert_room(tenant, 10240 - CONTEXT)
        self.assert_cannot_fill_the_node("plain")

    def test_a_nodes_life(self):
        for stage in (
            self.three_pods_share_a_card,
            self.containers_and_pods_share_a_claim,
            self.a_class_gives_its_priority_and_its_supervisor,
            self.refusals_show_in_kubectl_describe,
            self.pods_outlast_the_kubelet_and_the_driver,
            self.an_xid_keeps_the_next_pod_off_its_card,
            self.the_device_plugin_gets_only_the_card_without_claims,
            self.nothing_is_left,
            self.the_kustomize_base_runs_too,
        ):
            stage()
            print("ok:", stage.__name__.replace("_", " "), flush=True)


if __name__ == "__main__":
    os.umask(0o022)
    enter_own_network(IP, "--pid", "--kill-child", "--mount-proc")
    harness.main("--gpus", "2")
