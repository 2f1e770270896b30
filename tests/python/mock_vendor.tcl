# Stands in for vivado_hls, vitis-run or catapult: it runs the project's script, with commands that
# only print themselves and leave the files that later steps look for.
puts "arguments $argv"

proc unknown {args} {
    puts $args
}
proc csim_design {} {
    puts csim_design
    leave $::project_dir/solution1/csim/build/tb_data/csim_results.log "1 2"
}
proc cosim_design {} {
    puts cosim_design
    leave $::project_dir/solution1/sim/wrapc_pc/tb_data/rtl_cosim_results.log $::env(RTL_RESULTS)
}
proc csynth_design {} {
    puts csynth_design
    leave $::project_dir/solution1/syn/verilog/top.v ""
}
proc library {get query args} {
    set path [string map {*/PARAMETERS/* VIRTEX-uplus/PARAMETERS/-2} $query]
    return [expr {[lindex $args end] eq "v" ? "mock_library" : $path}]
}
proc leave {path text} {
    file mkdir [file dirname $path]
    set channel [open $path w]
    puts $channel $text
    close $channel
}

source [lsearch -inline $argv *.tcl]
