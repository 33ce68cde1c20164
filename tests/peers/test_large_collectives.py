from distributed.ranks import run_scenarios


def test_a_tensor_past_32_bit_counts():
    run_scenarios(2, "past_32_bits")
