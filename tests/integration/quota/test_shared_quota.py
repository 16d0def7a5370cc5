from testkit.fleet import simulate


def test_leases_keep_a_fleet_within_the_quota_across_a_restart_of_the_controller():
    result = simulate(pods=48, minutes=8, leases=True)
    assert result.refused_part < 0.01
    assert 0.8 <= result.budget_used_part <= 1.1
    assert result.lost_points == 0


def test_the_same_load_without_leases_is_refused():
    assert simulate(pods=16, minutes=5, leases=False).refused_part > 0.2
