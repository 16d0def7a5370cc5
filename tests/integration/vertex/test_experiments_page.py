import pytest

from runtelemetry.contract.settings import Console
from runtelemetry.relay import files as relay_files
from testkit.event_logs import append, scalars
from testkit.fakes.vertex_tensorboard import PROJECT_NUMBER


def contexts(fake, schema):
    resources = fake.metadata.resources.values()
    return [each for each in resources if getattr(each, "schema_title", "") == f"system.{schema}"]


def test_runs_appear_on_the_experiments_page(fake, logs, start_pod):
    append(logs / "train", scalars([0]))
    pod = start_pod()
    pod.flush()
    entries = {name.split("/")[-1]: entry for name, entry in fake.metadata.resources.items()}
    run = entries["llama-train"]
    assert (run.metadata["_state"], run.parent_contexts) == ("RUNNING", [entries["llama"].name])
    assert fake.metadata.artifacts_of[run.name] == {entries["llama-train-tb-run"].name}
    assert fake.tensorboard.find(entries["llama-train-tb-run"].metadata["resourceName"])
    pod.finish()
    assert run.metadata["_state"] == "COMPLETE"


@pytest.mark.parametrize("run_name", ["llama", "gpt"])
def test_each_instances_experiment_has_its_own_entry(fake, logs, start_pod, run_name):
    append(logs, scalars([0]))
    instances = [fake.add_instance(), fake.add_instance()]
    for number, instance in enumerate([*instances, *instances]):
        assert not start_pod(f"pod-{number}", run_name=run_name, tensorboard=instance).finish().notes
    experiments = contexts(fake, "Experiment")
    assert [each.metadata["backing_tensorboard_resource"].split("/")[-1] for each in experiments] == instances
    parents = [list(run.parent_contexts) for run in contexts(fake, "ExperimentRun")]
    assert parents == [[each.name] for each in experiments]


def test_a_run_shows_its_failure_and_its_next_attempt(fake, logs, start_pod, tmp_path):
    append(logs, scalars([0]))
    (spool := tmp_path / "console/trainer").mkdir(parents=True)
    relay_files.note_life(str(spool), at=1, offset=0, code=1)
    start_pod(settings={"console": Console(), "console_dir": str(spool.parent)}).finish()
    (run,) = contexts(fake, "ExperimentRun")
    assert run.metadata["_state"] == "FAILED"
    start_pod("retry").flush()
    assert run.metadata["_state"] == "RUNNING"


def test_the_link_has_the_projects_number(logs, start_pod):
    append(logs, scalars([0]))
    assert f"/experiment/projects+{PROJECT_NUMBER}+" in start_pod().finish().location
