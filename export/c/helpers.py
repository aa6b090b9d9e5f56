"""The small C functions that a policy may call. Each is written only where it is used."""

import re

# Each may call those before it. They keep to what avr-libc has, which lacks expm1f, log1pf, erff and rintf.
_HELPERS = {
    "least": "static float least(float a, float b) { return a > b ? b : a; }",
    "most": "static float most(float a, float b) { return a < b ? b : a; }",
    "least_integer": "static int64_t least_integer(int64_t a, int64_t b) { return a > b ? b : a; }",
    "most_integer": "static int64_t most_integer(int64_t a, int64_t b) { return a < b ? b : a; }",
    "magnitude": "static int64_t magnitude(int64_t a) { return a < 0 ? -a : a; }",
    "squared": "static float squared(float x) { return x * x; }",
    "sign": "static float sign(float x) { return (float)((x > 0.0f) - (x < 0.0f)); }",
    "leaky_relu": "static float leaky_relu(float x, float slope) { return x < 0.0f ? slope * x : x; }",
    "elu": "static float elu(float x, float alpha) { return x < 0.0f ? alpha * (expf(x) - 1.0f) : x; }",
    "softplus": "static float softplus(float x) { return most(x, 0.0f) + logf(1.0f + expf(-fabsf(x))); }",
    "softsign": "static float softsign(float x) { return x / (1.0f + fabsf(x)); }",
    "nearest": """\
/* A half goes to the even neighbour. */
static float nearest(float x) {
    const float below = floorf(x), rest = x - below;
    return rest > 0.5f || (rest == 0.5f && fmodf(below, 2.0f) != 0.0f) ? below + 1.0f : below;
}""",
    "error_function": """\
/* Within 6e-7 of erf (Abramowitz and Stegun, 7.1.26). */
static float error_function(float x) {
    const float t = 1.0f / (1.0f + 0.3275911f * fabsf(x));
    const float p = (((1.061405429f * t - 1.453152027f) * t + 1.421413741f) * t - 0.284496736f) * t + 0.254829592f;
    return copysignf(1.0f - p * t * expf(-x * x), x);
}""",
    "is_finite": """\
/* By the exponent's bits, which an optimiser that assumes finite numbers is least likely to reason about. */
static int is_finite(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return (bits & 0x7f800000u) != 0x7f800000u;
}""",
    "to_integer": """\
/* A plain cast is undefined for NaN and for what does not fit. */
static int64_t to_integer(float x) { return fabsf(x) < 1e18f ? (int64_t)x : 0; }""",
    "place": """\
/* Where the index is in a list of that length. A wrong index belongs to an invalid row, and must not leave the list. */
static int place(int64_t index, int length) {
    return (int)(index < -length || index >= length ? 0 : index < 0 ? index + length : index);
}""",
    "fast_tanh": """\
/* A ratio of polynomials, within 4e-7 of tanh. It has no branch and no call, so its loops can be vectorised. */
static inline float fast_tanh(float x) {
    const int32_t eight = 0x41000000; /* gcc vectorises a limit on the bits, but not one on the number */
    const float size = fabsf(x);
    int32_t bits;
    float limited;
    memcpy(&bits, &size, sizeof bits);
    bits = bits < eight ? bits : eight;
    memcpy(&limited, &bits, sizeof bits);
    const float s = limited * limited;
    const float p = (((1.5292446e-08f * s + 2.1939115e-05f) * s + 0.0035743127f) * s + 0.13446794f) * s + 1.0f;
    const float q = (((8.5476887e-07f * s + 0.00034157175f) * s + 0.026174802f) * s + 0.46780124f) * s + 1.0f;
    return copysignf(limited * p / q, x);
}""",
    "sigmoid": "static float sigmoid(float x) { return 1.0f / (1.0f + expf(-x)); }",
}


def _weigh(width: int) -> str:
    """With a variable for each sum, all stay in registers, and compilers join them into vectors."""
    sums = range(width)
    return "\n".join(
        [
            f"/* {width} of a layer's sums. Each input's weights for them lie side by side. */",
            f"static void weigh_{width}(float *sums, const float *inputs, const IN_FLASH float *weights, int count) {{",
            *(f"    float sum{at} = 0.0f;" for at in sums),
            f"    for (int i = 0; i < count; i++, weights += {width}) {{",
            "        const float x = inputs[i];",
            "        if (x == 0.0f) continue; /* also keeps gcc from vectorising across inputs, which is far slower */",
            *(f"        sum{at} += x * weights[{at}];" for at in sums),
            "    }",
            *(f"    sums[{at}] = sum{at};" for at in sums),
            "}",
        ]
    )


def helpers_for(code: str) -> list[str]:
    found = [_weigh(width) for width in sorted(set(map(int, re.findall(r"\bweigh_(\d+)\(", code))))]
    for name, definition in reversed(_HELPERS.items()):
        if re.search(rf"\b{name}\(", "".join([code, *found])):
            found.insert(0, definition)
    return found
