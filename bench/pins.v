// Puts a design between registers, and within a small package's pins.
module pins #(
    parameter IN  = 2,
    parameter OUT = 1
) (
    input  wire           clk,
    input  wire           rst,
    input  wire           serial,
    output wire           valid,
    output wire [OUT-1:0] result
);
    reg [IN:0] shifted;
    always @(posedge clk) shifted <= {shifted[IN-1:0], serial};
    model under_test (
        .clk(clk), .rst(rst), .in_valid(shifted[IN]), .in0(shifted[IN-1:0]), .out_valid(valid), .out0(result));
endmodule
