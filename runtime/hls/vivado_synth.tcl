# Logic synthesis of the generated Verilog, in Vivado. Written by trijet.
cd [file dirname [file normalize [info script]]]
source project.tcl

add_files $project_dir/solution1/syn/verilog
synth_design -top $project_name -part $part -mode out_of_context
opt_design
report_utilization -file vivado_synth.rpt
