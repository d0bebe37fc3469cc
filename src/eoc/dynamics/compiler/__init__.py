"""Record a map once, and run the record faster than the map itself.

`tape` records one call as plain operations, with fused kernels written out by `unfused`. `replay`
repeats the tape with Jacobian-vector products (JVPs), by `rules` and `affine`. That serves the
general path. For a long run, `choice` picks one of two compiled paths, whose loops Numba runs.
Both begin with a `lowering` of the replay to `formulas` on single numbers, by way of
`decompositions`:

- `unrolled`, for a few coordinates: the map becomes `scalars`, inside a generated `kernel`.
- `looped`, for more: it becomes `loops`, instructions for one small `machine` that many maps
  share, and that `driver` steps.
"""
