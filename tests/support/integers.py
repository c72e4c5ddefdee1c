"""The integer network as a chip's engineer would write it, in Python's own integers."""

import math


def shifted(value, bits):
    """`value / 2^bits`, with ties away from zero."""
    size = (abs(value) + (1 << bits >> 1)) >> bits
    return size if value >= 0 else -size


def plain_integer_code(u, thresholds, threshold):
    members = len(u) // len(thresholds)
    a = []
    for index, lam in enumerate(thresholds):
        group = u[index * members : (index + 1) * members]
        if threshold == "nonnegative":
            group = [max(value, 0) for value in group]
        strength = (math.isqrt(4 * sum(value**2 for value in group)) + 1) // 2
        for value in group:
            if strength <= lam:
                a.append(0)
            elif threshold == "hard":
                a.append(value)
            else:
                size = (abs(value) * (strength - lam) + strength // 2) // strength
                a.append(size if value >= 0 else -size)
    return a


def plain_integer_trace(weights, drive, thresholds, weight_shift, step_shift, steps, threshold="soft", delay=0):
    """`U` and `A` at the start and after each step, for an input that saturates nothing."""
    silence = [0] * len(drive)
    carry = list(silence)
    states = [silence]
    codes = [silence]
    for step in range(steps):
        arrived = codes[step - delay] if step >= delay else silence
        u = list(states[-1])
        for i, row in enumerate(weights):
            inhibition = sum(weight * value for weight, value in zip(row, arrived, strict=True))
            way = drive[i] - u[i] - shifted(inhibition, weight_shift) + carry[i]
            carry[i] = way - (shifted(way, step_shift) << step_shift)
            u[i] += shifted(way, step_shift)
        states.append(u)
        codes.append(plain_integer_code(u, thresholds, threshold))
    return states, codes
