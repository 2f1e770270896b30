"""A quantized model gives its own result in fixed point: the one that the cpu target computes."""

import numpy as np
import pytest
from seeded import RNG

import trijet

X = (RNG.integers(-2048, 2048, (2000, 4)) / 256).astype(np.float32)


def both_ways(tmp_path, lines, **options):
    path = tmp_path / "model.tj"
    path.write_text('%x = input "x" : f32[n,4]\n' + lines + '\noutput %y "y"\n')
    return trijet.compile(path, target="hls", **options), trijet.compile(path)


@pytest.mark.parametrize(
    "modes",
    ["half_up,wrap", "down,saturate", "half_even,saturate_symmetric", "to_zero,saturate_to_zero"],
)
def test_each_element_has_its_own_type(tmp_path, modes):
    each = "[1, 0, 1, 1], [3, 2, -1, 2], [6, 3, 4, 0]"
    built, exact = both_ways(
        tmp_path, f"%y = to_fixed_each %x, {each} {{type = fixed<8,4,{modes}>}}"
    )
    assert (built(X) == exact(X)).all()


LAYERS = """
%w = to_fixed [[0.5, -0.25], [0.75, 0.125], [-1, 0.375], [0.625, 0]] {type = fixed<4,1>} @"d"
%d = dense %x, %w @"d"
%n = batchnorm %d, [0.7, -1.3], [0.1, 0.2], [0.3, -0.4], [1.1, 0.6] @"n"
"""


@pytest.mark.parametrize(
    "last",
    [
        "to_fixed %n {type = ufixed<5,2,half_even,saturate>}",
        "to_binary %n",
        "to_ternary %n {threshold = 0.33}",
    ],
)
def test_a_float_batch_norm_does_not_move_a_quantizer(tmp_path, last):
    built, exact = both_ways(tmp_path, f'{LAYERS} %y = {last} @"q"')
    assert (built(X) == exact(X)).all()
    assert not built.overflows({"x": X})


def test_a_name_beats_a_quantizer_and_that_beats_a_blanket(tmp_path):
    lines = LAYERS + '%y = to_fixed %n {type = fixed<5,2,half_even,saturate>} @"q"'

    def types(by_name):
        config = {"Model": {"Precision": "fixed<18,6>"}, "LayerName": by_name}
        built, _ = both_ways(tmp_path, lines, config=config)
        layers = {each["name"]: each["types"] for each in built.explain()["layers"]}
        return layers["d"]["weight"], layers["q"]["result"]

    assert types({}) == ("fixed<4,1,TRN,WRAP,0>", "fixed<5,2,RND_CONV,SAT,0>")
    named = {"d": {"Precision": {"weight": "fixed<7,2>"}}, "q": {"Precision": "fixed<9,5>"}}
    assert types(named) == ("fixed<7,2,TRN,WRAP,0>", "fixed<9,5,TRN,WRAP,0>")


def test_an_input_is_rounded_once_where_a_name_repeats_its_quantizer(tmp_path):
    config = {"LayerName": {"q": {"Precision": {"result": "fixed<8,3,RND_CONV,SAT>"}}}}
    lines = '%y = to_fixed %x {type = fixed<8,3,half_even,saturate>} @"q"'
    built, _ = both_ways(tmp_path, lines, config=config)
    just_above_a_tie = np.full((1, 4), 1 / 64 + 1e-6, np.float32)
    assert (built(just_above_a_tie) == 1 / 32).all()


def test_scales_move_behind_the_product(tmp_path):
    lines = """
    %q = to_fixed %x {type = fixed<4,4,half_even,saturate>} @"q"
    %a = mul %q, 0.3 @"q"
    %steps = to_fixed [[1, -2], [3, 0], [-4, 1], [2, 3]] {type = fixed<3,3>} @"w"
    %w = mul %steps, [0.11, 0.07] @"w"
    %y = matmul %a, %w @"d"
    """
    built, exact = both_ways(tmp_path, lines)
    np.testing.assert_allclose(built(X), exact(X), atol=1e-6)
    product = next(each for each in built.explain()["layers"] if each["name"] == "d")
    assert product["types"]["weight"] == "fixed<3,3,TRN,WRAP,0>"
    assert product["types"]["accum"].startswith("fixed<8,8")
