"""`trijet report` on small files in the vendors' formats."""

import json

import pytest

SYNTHESIS = """<profile>
<UserAssignments><unit>ns</unit><TargetClockPeriod>5.00</TargetClockPeriod></UserAssignments>
<PerformanceEstimates>
<SummaryOfTimingAnalysis><EstimatedClockPeriod>4.296</EstimatedClockPeriod></SummaryOfTimingAnalysis>
<SummaryOfOverallLatency>
<Best-caseLatency>9</Best-caseLatency><Worst-caseLatency>11</Worst-caseLatency>
<Interval-min>1</Interval-min><Interval-max>2</Interval-max>
</SummaryOfOverallLatency>
</PerformanceEstimates>
<AreaEstimates>
<Resources><BRAM_18K>4</BRAM_18K><{dsp}>30</{dsp}><FF>500</FF><LUT>700</LUT></Resources>
<AvailableResources><{dsp}>12288</{dsp}><URAM>1280</URAM></AvailableResources>
</AreaEstimates>
</profile>
"""
UTILIZATION = """1. CLB Logic
+----------------------+------+-------+-----------+-------+
|       Site Type      | Used | Fixed | Available | Util% |
+----------------------+------+-------+-----------+-------+
| CLB LUTs*            |  612 |     0 |   1728000 |  0.04 |
|   LUT as Logic       |  600 |     0 |   1728000 |  0.03 |
| CLB Registers        |  433 |     0 |   3456000 |  0.01 |
* Warning! The Final LUT count, after physical optimizations, is typically lower.
2. BLOCKRAM
| Block RAM Tile       |  1.5 |     0 |      2688 |  0.06 |
|   RAMB18             |    3 |     0 |      5376 |  0.06 |
| URAM                 |    0 |     0 |      1280 |  0.00 |
3. ARITHMETIC
| DSPs                 |   28 |     0 |     12288 |  0.23 |
"""
COSIMULATION = """|          |          |       Latency       |      Interval       |
+   RTL    +  Status  +---------------------+---------------------+
|          |          | min  |  avg  | max  | min  |  avg  | max  |
|      VHDL|        NA|    NA|     NA|    NA|    NA|     NA|    NA|
|   Verilog|      Pass|     9|     10|    12|     1|      1|     2|
"""
TRANSACTIONS = """                 latency   interval
transaction 0:         9          1
transaction 1:         9          2
transaction 2:        12          x
"""
HIERARCHY = """| Instance | Module | Total LUTs | Logic LUTs | LUTRAMs | SRLs | FFs | RAMB36 | RAMB18 | DSP |
| w | (top) | 90(0.17%) | 80(0.15%) | 6(0.03%) | 4(0.02%) | 70(0.07%) | 1(0.71%) | 2(0.71%) | 5(2.27%) |
"""  # noqa: E501
TIMING = """| Design Timing Summary
    WNS(ns) TNS(ns) TNS Failing Endpoints TNS Total Endpoints WHS(ns) THS(ns) ...
    ------- ------- --------------------- ------------------- ------- -------
      1.250   0.000   0   900   -0.031   -0.500   3   900   2.225   0.000   0   440
"""


@pytest.fixture
def report(cli, tmp_path):
    def read(backend, files):
        script = f'set project_name "net"\nset backend "{backend}"\n'
        for name, text in (files | {"project.tcl": script}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return json.loads(cli("report", "-p", ".", "--json").stdout)

    return read


@pytest.mark.parametrize(("backend", "dsp"), [("vivado", "DSP48E"), ("vitis", "DSP")])
def test_synthesis(report, backend, dsp):
    files = {"net_prj/solution1/syn/report/net_csynth.xml": SYNTHESIS.format(dsp=dsp)}
    assert report(backend, files) == {
        "CSynthesisReport": {
            "TargetClockPeriod": "5.00",
            "EstimatedClockPeriod": "4.296",
            "BestLatency": "9",
            "WorstLatency": "11",
            "IntervalMin": "1",
            "IntervalMax": "2",
            "BRAM_18K": "4",
            "DSP": "30",
            "FF": "500",
            "LUT": "700",
            "AvailableDSP": "12288",
            "AvailableURAM": "1280",
        }
    }


def test_simulations(report):
    simulation = "net_prj/solution1/sim"
    files = {
        "tb_data/csim_results.log": "0.5 -1 \r\n2 3\n",
        f"{simulation}/report/net_cosim.rpt": COSIMULATION,
        f"{simulation}/verilog/net.performance.result.transaction.xml": TRANSACTIONS,
    }
    assert report("vitis", files) == {
        "CSimResults": [["0.5", "-1"], ["2", "3"]],
        "CosimReport": {
            "RTL": "Verilog",
            "Status": "Pass",
            "LatencyMin": 9,
            "LatencyAvg": 10.0,
            "LatencyMax": 12,
            "IntervalMin": 1,
            "IntervalAvg": 1.5,
            "IntervalMax": 2,
        },
    }


def test_logic_synthesis(report):
    found = report("vivado", {"vivado_synth.rpt": UTILIZATION, "util.rpt": HIERARCHY})
    wanted = {"LUT": "612", "FF": "433", "BRAM_18K": "1.5", "URAM": "0", "DSP48E": "28"}
    assert found["VivadoSynthReport"] == wanted
    placed = found["ImplementationReport"]
    assert (placed["TotLUTs"], placed["DSPs"], placed["DSPs%"]) == (90, 5, 2.27)
    assert "URAMs" not in placed


def test_catapult_reads_its_latest_solution(report):
    files = {
        "net_prj/net.v1/vivado_concat_v/utilization_synth.rpt": "| DSPs | 1 | 0 |",
        "net_prj_1/net.v9/vivado_concat_v/utilization_synth.rpt": "| DSPs | 2 | 0 |",
        "net_prj_1/net.v10/vivado_concat_v/utilization_synth.rpt": UTILIZATION,
        "net_prj_1/net.v10/vivado_concat_v/timing_summary_synth.rpt": TIMING,
    }
    assert report("catapult", files) == {
        "UtilizationReport": {
            "LUT": "612",
            "FF": "433",
            "BRAM_18K": "3",
            "URAM": "0",
            "DSP48E": "28",
        },
        "TimingReport": {
            "WNS": 1.25,
            "TNS": 0,
            "WHS": -0.031,
            "THS": -0.5,
            "WPWS": 2.225,
            "TPWS": 0,
        },
    }


def test_a_report_that_is_cut_short_gives_what_it_has(report):
    files = {"net_prj/solution1/syn/report/net_csynth.xml": SYNTHESIS[:200]}
    assert report("vitis", files) == {"CSynthesisReport": {"TargetClockPeriod": "5.00"}}


def test_a_folder_that_is_no_project(cli):
    assert "project.tcl" in cli("report", "-p", ".", status=1).stderr
