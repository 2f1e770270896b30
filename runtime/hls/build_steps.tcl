# Chooses the steps of a build: these defaults, then build_opt.tcl, then arguments like "csim=0".
array set opt {reset 0 csim 1 synth 1 cosim 0 validation 0 export 0 vsynth 0}
if {[file exists build_opt.tcl]} {
    source build_opt.tcl
}
if {[info exists ::argv]} {
    foreach {match step choice} [regexp -all -inline {(\w+)=(\w+)} $::argv] {
        if {[info exists opt($step)]} {
            set opt($step) [string is true -strict $choice]
        }
    }
}

proc contents_of {path} {
    set channel [open $path]
    set text [read $channel]
    close $channel
    return $text
}

proc stop {message} {
    puts "ERROR: $message"
    exit 1
}
