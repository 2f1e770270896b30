/* Reads lines of a digit and its 64 pixels, and counts the images that the model gets right. */
#include <algorithm>
#include <array>
#include <cstdlib>
#include <iostream>

#include "digits.h"

static void check(int code)
{
    if (code) {
        std::cerr << digits_message(code) << '\n';
        std::exit(1);
    }
}

int main(int argc, char **argv)
{
    digits_t *model = nullptr;
    digits_workspace_t *workspace = nullptr;
    check(digits_load(argc > 1 ? argv[1] : DIGITS_WEIGHTS_PATH, &model));
    check(digits_workspace_new(model, &workspace));

    std::array<float, 64> pixels{};
    std::array<float, 10> scores{};
    const void *inputs[] = {pixels.data()};
    void *outputs[] = {scores.data()};
    int images = 0, right = 0;
    for (int digit = 0; std::cin >> digit; images++) {
        for (float &pixel : pixels)
            std::cin >> pixel;
        check(digits_run(workspace, nullptr, inputs, outputs));
        right += std::max_element(scores.begin(), scores.end()) - scores.begin() == digit;
    }
    std::cout << right << " of " << images << " images were read right\n";

    digits_workspace_free(workspace);
    digits_free(model);
}
