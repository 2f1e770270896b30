"""Loops, branches and buffers of the text IR, compiled for the CPU."""

import numpy as np
import pytest

import trijet

RUNNING_SUMS = """
  %0 = input "x" : f32[n]
  %1, %2 = scan 0, %0 {steps = [n], carried = 1} (
    %i = input : i64[]
    %total = input : f32[]
    %all = input : f32[n]
    %x = gather %all, %i {axis = 0}
    %sum = add %total, %x
    output %sum, %total
  )
  output %1, %2
"""

FIBONACCI = """
  %0 = input "x" : f32[]
  %1, %2, %3 = while bool(1), 0, 1, %0 {carried = 3} (
    %go = input : bool[]
    %a = input : f32[]
    %b = input : f32[]
    %limit = input : f32[]
    %c = add %a, %b
    %more = less %c, %limit
    output %more, %b, %c
  )
  output %2, %3, %2
"""

SWAPS = """
  %0 = input "x" : f32[n]
  %1 = neg %0
  %2, %3 = scan %0, %1 {steps = [n], carried = 2} (
    %i = input : i64[]
    %a = input : f32[n]
    %b = input : f32[n]
    output %b, %a
  )
  output %2, %3
"""

DOUBLING_IN_PLACE = """
  %in = input "x" : f32[2]
  %0 = buffer %in
  %1 = load %0
  %2 = neg %1
  scan %0 {steps = [3]} (
    %i = input : i64[]
    %memory = input : &f32[2]
    %x = load %memory
    %y = add %x, %x
    store %memory, %y
    output
  )
  %3 = load %0
  output %2, %3, %in
"""

NESTED = """
  %0 = input "x" : f32[2]
  %1 = exp %0
  %2, %3 = scan %0 {steps = [3], carried = 1} (
    %i = input : i64[]
    %x = input : f32[2]
    %first = less %i, i64(1)
    %y = if %first, %x (
      %a = input : f32[2]
      output %a
    ) (
      %a = input : f32[2]
      %b = scan %a {steps = [2], carried = 1} (
        %k = input : i64[]
        %c = input : f32[2]
        %d = add %c, 1
        output %d
      )
      output %b
    )
    output %y, %y
  )
  %4 = add %1, %2
  output %4, %3
"""


CASES = [
    (RUNNING_SUMS, [1, 2, 4], [7, [0, 1, 3]]),
    (RUNNING_SUMS, [], [0, []]),
    (FIBONACCI, 100, [89, 144, 89]),
    (SWAPS, [1, 2, 3], [[-1, -2, -3], [1, 2, 3]]),
    (DOUBLING_IN_PLACE, [1, 3], [[-1, -3], [8, 24], [1, 3]]),
    (NESTED, [0, 0], [[5, 5], [[0, 0], [2, 2], [4, 4]]]),
]
NAMES = ["scan", "no steps", "while", "swap", "buffer", "nested"]


@pytest.mark.parametrize(("text", "x", "wanted"), CASES, ids=NAMES)
def test_control_flow(tmp_path, text, x, wanted):
    (tmp_path / "model.tj").write_text(text)
    model = trijet.compile(tmp_path / "model.tj")
    for _ in range(2):  # a run leaves nothing behind for the next
        assert [y.tolist() for y in model.run({"x": np.array(x, np.float32)})] == wanted
