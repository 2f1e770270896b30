#include "import/onnx/node.h"

const tj_onnx_rule tj_onnx_quantize_rules[] = {
    {0},
};
