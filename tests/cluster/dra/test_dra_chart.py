"""The Helm chart, and what the stock scheduler makes of the cards that the driver publishes."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from cluster import CHART, CLAIMS, NODE, PODS, RESOURCES, SLICES, TEMPLATES, claim, pod, request, template
from harness import needs_root, uuid
from manifests import KUBEFLOW, REPOSITORY, build, jobs_of, pod_of, runtime_in, yaml
from rig import ONE_CARD, DriverCase, device, main, parse_device

DAEMONSET = "/apis/apps/v1/namespaces/gpuslice/daemonsets/gpuslice"
KINDS = "daemonsets,configmaps,serviceaccounts,clusterroles,clusterrolebindings,deviceclasses,runtimeclasses"
KINDS += ",validatingadmissionpolicies,validatingadmissionpolicybindings"


class Chart(DriverCase):
    def rendered(self, *words):
        lines = self.helm("template", "gpuslice", CHART, *words).splitlines()
        text = "\n".join(line for line in lines if not line.startswith("level="))
        return {item["kind"]: item for item in yaml.safe_load_all(text) if item}

    def installed(self):
        return self.kubectl(
            "get", KINDS, "-A", "-l", "app.kubernetes.io/name=gpuslice", "-o", "name"
        ).stdout.split()

    def denial(self, path, body, token=None):
        status, reply = self.send("POST", f"{path}?dryRun=All", body, token)
        return reply["message"] if status >= 300 else ""

    def test_claims_of_any_size_share_a_card_and_one_that_does_not_fit_waits(self):
        self.start_driver(ONE_CARD)
        for name, memory, compute in (("a", "7Gi", 10), ("b", "13Gi", 20), ("c", "30Gi", 40)):
            self.ask_for(name, memory=memory, compute=compute)
        self.assertEqual({self.card_of(name) for name in "abc"}, {device(0)})
        self.ask_for("memory", memory="31Gi", compute=10)
        self.ask_for("compute", memory="5Gi", compute=61)
        self.until("both wait", lambda: self.is_unschedulable("memory") and self.is_unschedulable("compute"))
        self.api("DELETE", f"{PODS}/b")
        self.assertEqual(self.card_of("memory"), device(0))
        self.assertFalse(self.is_placed("compute"))

    def test_of_thirty_claims_at_once_as_many_start_as_fit_on_both_cards(self):
        """The scheduler of 1.34.3 now and then places one too many, which the driver must refuse."""
        self.start_driver()
        names = [f"pod-{number}" for number in range(30)]
        self.api("POST", TEMPLATES, template("seven", request(memory="7Gi")))
        with ThreadPoolExecutor(30) as pool:
            list(
                pool.map(
                    lambda name: self.api("POST", PODS, pod(name, resourceClaimTemplateName="seven")), names
                )
            )

        def placed():
            return [each["metadata"]["name"] for each in self.items(PODS) if "nodeName" in each["spec"]]

        fit = Counter({device(0): 11, device(1): 11})
        self.until("both cards are full", lambda: Counter(map(self.card_of, placed())) >= fit)
        self.until("the others wait", lambda: all(map(self.is_unschedulable, set(names) - set(placed()))))
        self.assertLess(len(placed()), len(names))
        outcomes = self.outcomes("NodePrepareResources", *map(self.claim_of, placed()))
        self.assertEqual(Counter(parse_device(each).name for outcome in outcomes for each in outcome[1]), fit)
        for refused in (outcome for outcome in outcomes if not outcome[1]):
            self.assertIn(b"have not ended leave 3 GiB", refused[2][0])

    @needs_root
    def test_a_claim_selects_a_card_by_its_attributes(self):
        self.put_cards_on_numa_nodes(0, 1)
        self.start_driver("[gpu model simulated]\nreserve = 1500m\n")
        published = self.devices()[device(1)]
        self.assertEqual(
            {name: next(iter(value.values())) for name, value in published["attributes"].items()},
            {
                "uuid": uuid(1),
                "index": 1,
                "productName": "Simulated GPU 80GB",
                "driverVersion": "580.178.04",
                "numaNode": 1,
                "resource.kubernetes.io/pciBusID": "0000:02:00.0",
                "resource.kubernetes.io/pcieRoot": "pci0000:10",
            },
        )
        self.assertEqual(published["capacity"]["memory"]["value"], "80420Mi")
        wanted = request(memory="1Gi")
        wanted["exactly"]["selectors"] = [
            {"cel": {"expression": 'device.attributes["gpuslice.local"].numaNode == 1'}}
        ]
        self.granted("far", wanted)
        self.assertEqual(self.card_of("far"), device(1))

    def test_the_pods_of_the_kubeflow_overlay_each_get_a_claim(self):
        self.start_driver()
        self.assert_accepted(
            *(item for item in build(KUBEFLOW / "claims") if item["kind"] == "ResourceClaimTemplate"),
            keep=True,
        )
        for name, job in jobs_of(runtime_in(KUBEFLOW / "claims")).items():
            self.api(
                "POST",
                PODS,
                {"metadata": {"name": name}, "spec": pod_of(job) | {"terminationGracePeriodSeconds": 0}},
            )
            self.prepare(self.claim_of(name))
        self.assertEqual([each["gpus"][0]["memory_bytes"] for each in self.slices().values()], [10 << 30] * 2)

    def test_claims_that_could_never_be_placed_are_refused_with_the_reason(self):
        pair, every = request(memory="1Gi"), request(memory="1Gi")
        pair["exactly"]["count"] = 2
        every["exactly"]["allocationMode"] = "All"
        alternatives = {
            "name": "gpu",
            "firstAvailable": [{"name": "one", **request(gpumem="1Gi")["exactly"]}],
        }
        self.until("the policy is in force", lambda: self.denial(CLAIMS, claim("x", pair)))
        for wanted, reason in (
            (pair, "a request of its own"),
            (every, "a request of its own"),
            (request(memroy="1Gi"), "memory and compute, and no other"),
            (request(**{"gpuslice.local/memory": "1Gi"}), "memory and compute, and no other"),
            (alternatives, "memory and compute, and no other"),
            (request(memory=7000), "needs a unit"),
            (request(memory="7000m"), "needs a unit"),
            (request(memory="-5Gi"), "needs a unit"),
            (request(compute=101), "from 1 to 100"),
            (request(compute="0.5"), "from 1 to 100"),
            (request(compute=-5), "from 1 to 100"),
        ):
            with self.subTest(wanted):
                self.assertIn(reason, self.denial(CLAIMS, claim("x", wanted)))
                self.assertIn(reason, self.denial(TEMPLATES, template("x", wanted)))
        others = {"name": "nic", "exactly": {"deviceClassName": "nic.example.com", "count": 2}}
        for wanted in (
            request(),
            request(memory="10G", compute="100"),
            request(compute=0),
            request(compute=12.5),
            others,
        ):
            self.assertEqual(self.denial(CLAIMS, claim("x", wanted)), "")

    def test_the_driver_may_write_only_its_own_slices(self):
        def of(node, driver="gpuslice.local"):
            spec = {"driver": driver, "nodeName": node, "pool": {"name": node, "resourceSliceCount": 1}}
            return {"metadata": {"name": "x"}, "spec": spec}

        token = self.new_token()
        self.until(
            "the policy is in force", lambda: "only its own" in self.denial(SLICES, of("node-b"), token)
        )
        self.assertIn("only its own", self.denial(SLICES, of(NODE, "nic.example.com"), token))
        self.assertEqual(self.denial(SLICES, of(NODE), token), "")
        for path in (PODS, CLAIMS, "/api/v1/nodes", "/api/v1/secrets"):
            self.assertEqual(self.send("GET", path, token=token)[0], 403, path)

    def test_the_chart_upgrades_to_the_other_driver_and_uninstalls(self):
        self.addCleanup(self.install)
        before = self.api("GET", DAEMONSET)["spec"]["template"]["metadata"]["annotations"]
        config = '[gpu model "H100"]\r\nreserve = 1G # {{ not a template }}\n'
        classes = {"fast": {"burst": True, "selectors": ['device.attributes["gpuslice.local"].index == 1']}}
        values = self.home / "values.yaml"
        values.write_text(
            json.dumps({"config": config, "deviceClasses": classes, "runtimeClass": {"enabled": True}})
        )
        self.install("--values", values)
        self.assertNotEqual(self.api("GET", DAEMONSET)["spec"]["template"]["metadata"]["annotations"], before)
        self.assertEqual(
            self.api("GET", "/api/v1/namespaces/gpuslice/configmaps/gpuslice")["data"],
            {"gpuslice.conf": config},
        )
        fast = self.api("GET", f"{RESOURCES}/deviceclasses/fast.gpuslice.local")["spec"]
        self.assertEqual(
            fast["config"][0]["opaque"]["parameters"],
            {"burst": True, "priority": "normal", "enforce": "auto"},
        )
        self.assertEqual(len(fast["selectors"]), 2)
        self.assertNotIn("extendedResourceName", fast)
        self.assertIn("runtimeclass.node.k8s.io/gpuslice", self.installed())

        self.install("--reset-values", "--set=driver=device-plugin")
        spec = self.api("GET", DAEMONSET)["spec"]["template"]["spec"]
        self.assertEqual(
            [c["command"][0] for c in spec["containers"]], ["gpuslice-device-plugin", "gpuslice-exporter"]
        )
        self.assertEqual(
            [name.split(".")[0].split("/")[0] for name in self.installed()],
            ["daemonset", "configmap", "serviceaccount"],
        )
        self.helm("uninstall", "gpuslice")
        self.assertEqual(self.installed(), [])
        self.until(
            "its pod has gone",
            lambda: (
                self.api("DELETE", "/api/v1/namespaces/gpuslice/pods?gracePeriodSeconds=0")["items"] == []
            ),
        )

    def test_each_driver_gets_only_the_folders_that_it_needs(self):
        common = {"/var/lib/kubelet/pod-resources", "/run/gpuslice", "/var/lib/gpuslice", "/var/log/gpuslice"}
        plugin = "/var/lib/kubelet/device-plugins"
        for values, own in {
            "driver=dra": {
                "/",
                "/var/run/cdi",
                "/var/lib/kubelet/plugins_registry",
                "/var/lib/kubelet/plugins/gpuslice.local",
            },
            "driver=device-plugin": {"/", plugin},
            "driver=device-plugin,config=[kubernetes]\n Delivery = 'CDI'": {"/", plugin, "/var/run/cdi"},
            "driver=device-plugin,paths.driverRoot=/run/nvidia/driver/": {
                "/run/nvidia/driver",
                "/proc",
                plugin,
            },
        }.items():
            with self.subTest(values):
                daemonset = self.rendered(f"--set={values}")["DaemonSet"]
                spec = daemonset["spec"]["template"]["spec"]
                self.assertEqual(
                    {v["hostPath"]["path"] for v in spec["volumes"] if "hostPath" in v}, common | own
                )
                self.assertEqual(
                    [m["name"] for m in spec["containers"][1]["volumeMounts"]], ["pod-resources", "state"]
                )
                daemonset["metadata"]["name"] = "other"
                self.assert_accepted(daemonset)

    def test_the_monitor_finds_the_exporter_and_the_alerts_are_those_shipped(self):
        objects = self.rendered("--set=podMonitor.enabled=true,alerts.enabled=true")
        shipped = yaml.safe_load((REPOSITORY / "deploy/monitoring/alerts.yml").read_text())
        self.assertEqual(objects["PrometheusRule"]["spec"], shipped)
        monitor, pods = objects["PodMonitor"]["spec"], objects["DaemonSet"]["spec"]["template"]
        self.assertLessEqual(monitor["selector"]["matchLabels"].items(), pods["metadata"]["labels"].items())
        self.assertEqual(pods["metadata"]["labels"][monitor["jobLabel"]], "gpuslice")
        self.assertEqual(
            monitor["podMetricsEndpoints"][0]["port"], pods["spec"]["containers"][1]["ports"][0]["name"]
        )

    def test_bad_values_are_refused(self):
        self.helm("lint", CHART, "--kube-version=1.36.0")
        for words, reason in {
            "--set=driver=DRA": "driver",
            "--set=exporter.enable=false": "enable",
            "--set=deviceClasses.gpu.priority=urgent": "priority",
            "--set=paths.files=files": "files",
            "--set=alerts.enabled=true,exporter.enabled=false": "need exporter.enabled",
            "--kube-version=1.33.5": "--set driver=device-plugin",
        }.items():
            with self.subTest(words):
                self.assertIn(
                    reason, self.helm("template", CHART, words, succeeds=False).partition("Error")[2]
                )

    def test_the_chart_has_the_projects_version(self):
        chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
        release = self.command(*self.words(), "--version").stdout.split()[1]
        self.assertEqual((chart["version"], chart["appVersion"]), (release, release))


if __name__ == "__main__":
    main()
