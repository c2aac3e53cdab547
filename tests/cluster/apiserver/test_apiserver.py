"""A real API server judges the manifests that need no CRD, and the jobs that the runtime stands for."""

from control_plane import ClusterCase, main
from manifests import KUBEFLOW, REPOSITORY, RUNTIMES, build, jobs_of, pod_of, runtime_in


def resource(version, kind, name, **fields):
    return {"apiVersion": version, "kind": kind, **fields, "metadata": {"name": name}}


def as_job(job):
    pod_of(job)["restartPolicy"] = "OnFailure"  # JobSet's default.
    return resource("batch/v1", "Job", job["name"], spec=job["template"]["spec"])


class Manifests(ClusterCase):
    def test_the_device_plugins_manifests_are_accepted(self):
        folders = [path.parent for path in (REPOSITORY / "deploy/kubernetes").rglob("kustomization.yaml")]
        self.assertTrue(folders)
        namespaces = set()
        for objects in map(build, folders):
            self.assertIn("DaemonSet", [item["kind"] for item in objects])
            # A dry run needs its namespace to exist.
            for item in objects:
                if item["kind"] == "Namespace" and item["metadata"]["name"] not in namespaces:
                    namespaces.add(item["metadata"]["name"])
                    self.assert_accepted(item, keep=True)
            self.assert_accepted(*(item for item in objects if item["kind"] != "Namespace"))

    def test_the_runtimes_templates_are_valid_jobs(self):
        for folder in RUNTIMES:
            self.assert_accepted(*map(as_job, jobs_of(runtime_in(folder)).values()))

    def test_half_a_slice_would_be_noticed(self):
        job = jobs_of(runtime_in(KUBEFLOW))["node"]
        pod_of(job)["containers"][0]["resources"]["limits"]["gpuslice.local/slice-10g"] = "0.5"
        self.assert_rejected(as_job(job), "must be an integer")

    def test_the_runtimes_pods_meet_the_restricted_standard(self):
        namespace = resource("v1", "Namespace", "restricted")
        namespace["metadata"]["labels"] = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.assert_accepted(namespace, keep=True)
        for folder in RUNTIMES:
            for name, job in jobs_of(runtime_in(folder)).items():
                pod = resource("v1", "Pod", name, spec=pod_of(job))
                pod["metadata"]["namespace"] = "restricted"
                self.assert_accepted(pod)
                del pod["spec"]["securityContext"]["seccompProfile"]
                self.assert_rejected(pod, "violates PodSecurity")


if __name__ == "__main__":
    main()
