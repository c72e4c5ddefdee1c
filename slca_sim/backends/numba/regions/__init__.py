"""The fast path of convolutions and hierarchies: each region of positions steps only its groups near the threshold.

A silent group only filters the residual `r`. From the start of a block, where the state is `u⁰`, the residual `r⁰` and
the velocity `f⁰ = τ du/dt`, it is at

    u = u⁰ + g·f⁰ + Φe        with        τ g' = 1 − g        and        τ e' = r − r⁰ − e.

That is linear, so it holds exactly at every stage of any Runge-Kutta method that carries the number `g` and the
image `e` along. A change of the input, from a ramp or from the layer below, is part of `r` and needs nothing more.

So a region's state is `g`, the part of `e` that its windows see, and the `u` of its set. Before each evaluation,
`membership` proves every other group silent, or brings it into the set. No step is ever taken twice for that.
"""
