"""The small C functions that a policy may call. Each is written only where it is used."""

import re

# Each may call those before it.
_HELPERS = {
    "least": "static float least(float a, float b) { return a > b ? b : a; }",
    "most": "static float most(float a, float b) { return a < b ? b : a; }",
    "least_integer": "static int64_t least_integer(int64_t a, int64_t b) { return a > b ? b : a; }",
    "most_integer": "static int64_t most_integer(int64_t a, int64_t b) { return a < b ? b : a; }",
    "magnitude": "static int64_t magnitude(int64_t a) { return a < 0 ? -a : a; }",
    "square": "static float square(float x) { return x * x; }",
    "sign": "static float sign(float x) { return (float)((x > 0.0f) - (x < 0.0f)); }",
    "leaky_relu": "static float leaky_relu(float x, float slope) { return x < 0.0f ? slope * x : x; }",
    "elu": "static float elu(float x, float alpha) { return x < 0.0f ? alpha * expm1f(x) : x; }",
    "softplus": "static float softplus(float x) { return most(x, 0.0f) + log1pf(expf(-fabsf(x))); }",
    "softsign": "static float softsign(float x) { return x / (1.0f + fabsf(x)); }",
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
            f"static void weigh_{width}(float *sums, const float *inputs, const float *weights, int count) {{",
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
