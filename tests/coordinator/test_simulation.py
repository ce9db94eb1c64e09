from support.scheduler_simulation import Simulation, run_simulations


def test_jobs_end_correctly_under_random_faults():
    event_counts = run_simulations(range(500))

    for event in (
        *("SUCCEEDED", "KILLED", "recovery", "timeout", "speculation", "stage_reset"),
        *("drained", "copy", "poison", "revocation"),
        *("takeover", "stale_storage_step"),
    ):
        assert event_counts[event] >= 20, f"too few seeds exercise {event}"


def test_takeovers_run_no_task_twice():
    takeover_count = 0
    for seed in range(40):
        simulation = Simulation(seed)
        simulation.run([Simulation.take_over, Simulation.add_worker, Simulation.submit_job])

        repeated = [ids for ids in simulation.finished_attempt_ids.values() if len(ids) > 1]
        assert repeated == [], f"The seed is {seed}."
        takeover_count += simulation.event_counts["takeover"]
    assert takeover_count > 80
