// The interface of alkaid's three-input adder, on trijet's cell. Low bits that only one operand has
// are passed on, as alkaid's own does it.
module ternary_adder #(
    parameter BW_INPUT0 = 1, SIGNED0 = 0, NEGATE0 = 0, PAD0 = 0,
    parameter BW_INPUT1 = 1, SIGNED1 = 0, NEGATE1 = 0, PAD1 = 0,
    parameter BW_INPUT2 = 1, SIGNED2 = 0, NEGATE2 = 0, PAD2 = 0,
    parameter BW_OUT = 1, DROP_LSBS = 0
) (
    input  wire [BW_INPUT0-1:0] in0,
    input  wire [BW_INPUT1-1:0] in1,
    input  wire [BW_INPUT2-1:0] in2,
    output wire [   BW_OUT-1:0] out
);
    localparam TOP = BW_OUT + DROP_LSBS;
    // The first position where two operands meet, or one is negated.
    function integer first_busy(input integer top);
        integer i;
        begin
            first_busy = top - 1;
            for (i = top - 1; i >= 0; i = i - 1)
                if ((i >= PAD0) * (1 + NEGATE0) + (i >= PAD1) * (1 + NEGATE1) + (i >= PAD2) * (1 + NEGATE2) > 1)
                    first_busy = i;
        end
    endfunction
    localparam LOW = first_busy(TOP), WIDTH = TOP - LOW, NEGATED = NEGATE0 + NEGATE1 + NEGATE2;

    function [WIDTH-1:0] present(input integer pad, input integer width, input integer is_signed);
        integer i;
        for (i = 0; i < WIDTH; i = i + 1) present[i] = LOW + i >= pad && (is_signed != 0 || LOW + i < pad + width);
    endfunction

    wire [TOP-1:0] a = {{TOP{SIGNED0 != 0 && in0[BW_INPUT0-1]}}, in0} << PAD0;
    wire [TOP-1:0] b = {{TOP{SIGNED1 != 0 && in1[BW_INPUT1-1]}}, in1} << PAD1;
    wire [TOP-1:0] c = {{TOP{SIGNED2 != 0 && in2[BW_INPUT2-1]}}, in2} << PAD2;
    wire [WIDTH-1:0] high;
    wire [TOP-1:0] sum = high << LOW | (a | b | c) & ~({TOP{1'b1}} << LOW);
    assign out = sum[TOP-1:DROP_LSBS];

    generate
        if (NEGATED == 3) begin : all_negated
            assign high = -a[TOP-1:LOW] - b[TOP-1:LOW] - c[TOP-1:LOW];
        end else begin : by_cell
            model_adder #(
                WIDTH,
                {NEGATED > 1, present(PAD2, BW_INPUT2, SIGNED2), present(PAD1, BW_INPUT1, SIGNED1),
                 present(PAD0, BW_INPUT0, SIGNED0)},
                {{WIDTH{NEGATE2 != 0}}, {WIDTH{NEGATE1 != 0}}, {WIDTH{NEGATE0 != 0}}},
                NEGATED > 0
            ) add (a[TOP-1:LOW], b[TOP-1:LOW], c[TOP-1:LOW], NEGATED > 1, high);
        end
    endgenerate
endmodule
