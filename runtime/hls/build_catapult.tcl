# Builds the design with Catapult. Written by trijet.
cd [file dirname [file normalize [info script]]]
set here [pwd]
source project.tcl
source build_steps.tcl

proc add_fpga_libraries {part} {
    set parts /CONFIG/PARAMETERS/Vivado/PARAMETERS/Xilinx/PARAMETERS/*/PARAMETERS/*/PARAMETERS
    set query $parts/$part/LIBRARIES/*/NAME
    set name [lindex [library get $query -match glob -ret v] 0]
    if {$name eq ""} {
        stop "Catapult has no library for the part $part"
    }
    set path [split [lindex [library get $query -match glob -ret p] 0] /]
    solution library add $name -- -rtlsyntool Vivado -manufacturer Xilinx \
        -family [lindex $path 7] -speed [lindex $path 9] -part $part
    foreach memories {Xilinx_RAMS Xilinx_ROMS Xilinx_FIFO} {
        solution library add $memories
    }
}

proc add_asic_libraries {names} {
    foreach name $names {
        solution library add $name -- -rtlsyntool DesignCompiler
    }
    solution library add ccs_sample_mem
    solution library add ccs_sample_rom
}

proc simulate {makefile tool} {
    flow run /SCVerify/launch_make ./scverify/$makefile {} SIMTOOL=$tool INVOKE_DIR=$::here sim
}

file mkdir tb_data
options set Input/CppStandard c++14
options set Output/OutputVerilog true
project new -name $project_dir
flow package require /SCVerify
solution file add $here/firmware/$project_name.cpp
solution file add $here/[format %s_test.cpp $project_name] -exclude true
go analyze
go compile
if {$opt(csim)} {
    simulate Verify_orig_cxx_osci.mk osci
}
if {$opt(synth) || $opt(cosim) || $opt(validation) || $opt(export) || $opt(vsynth)} {
    if {$asic_libraries eq ""} {
        add_fpga_libraries $part
    } else {
        add_asic_libraries $asic_libraries
    }
    go libraries
    directive set -CLOCKS [list clk [list -CLOCK_PERIOD $clock_period]]
    go assembly
    foreach {channel depth} $fifo_depths {
        directive set /$project_name/$channel:cns -FIFO_DEPTH $depth
    }
    go extract
}
project save
# SCVerify compares the RTL with the C++ as it runs.
if {$opt(cosim) || $opt(validation)} {
    simulate Verify_rtl_v_msim.mk msim
}
if {$opt(vsynth)} {
    flow run /Vivado/synthesize -shell vivado_concat_v/concat_rtl.v.xv
}
exit 0
