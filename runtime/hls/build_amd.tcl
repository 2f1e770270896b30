# Builds the design with Vivado HLS or Vitis. Written by trijet.
cd [file dirname [file normalize [info script]]]
source project.tcl
source build_steps.tcl

set bench [format %s_test.cpp $project_name]
set standard [expr {$backend eq "vitis" ? "-std=c++14" : "-std=c++0x"}]
file mkdir tb_data

if {$opt(reset)} {
    open_project -reset $project_dir
} else {
    open_project $project_dir
}
set_top $project_name
add_files firmware/$project_name.cpp -cflags $standard
add_files -tb $bench -cflags $standard
add_files -tb tb_data
if {$opt(reset)} {
    open_solution -reset solution1
} else {
    open_solution solution1
}
set_part $part
create_clock -period $clock_period -name default
set_clock_uncertainty $clock_uncertainty default
config_compile -name_max_length 80
# Only some versions of the tools have these two settings.
catch {config_array_partition -maximum_size $maximum_size}
catch {config_schedule -enable_dsp_full_reg=false}

# The tool runs the test bench in a folder of its own.
proc fetch_results {folder name} {
    set written $::project_dir/solution1/$folder/tb_data/$name
    if {[file exists $written] && [catch {file copy -force $written tb_data/$name} reason]} {
        puts "WARNING: $reason"
    }
}

if {$opt(csim)} {
    csim_design
    fetch_results csim/build csim_results.log
}
if {$opt(synth)} {
    csynth_design
}
if {$opt(cosim)} {
    add_files -tb $bench -cflags "$standard -DRTL_SIM"
    cosim_design
    fetch_results sim/wrapc_pc rtl_cosim_results.log
}
if {$opt(validation)} {
    foreach log {tb_data/csim_results.log tb_data/rtl_cosim_results.log} {
        if {![file exists $log]} {
            stop "validation needs $log: run csim and cosim"
        }
    }
    if {[contents_of tb_data/csim_results.log] ne [contents_of tb_data/rtl_cosim_results.log]} {
        stop "the RTL's results differ from those of the C++"
    }
    puts "INFO: the RTL's results equal those of the C++"
}
if {$opt(export)} {
    export_design -format ip_catalog -version $version
}
if {$opt(vsynth)} {
    if {![file isdirectory $project_dir/solution1/syn/verilog]} {
        stop "logic synthesis needs the Verilog: run synth"
    }
    exec vivado -mode batch -source vivado_synth.tcl >@ stdout 2>@ stdout
}
exit 0
