"""A rule of your own: let the search choose how far ahead each reduction prefetches."""

import tunesmith as ts


class Prefetch:
    def apply(self, schedule, block):
        if schedule.get(block).is_reduction:
            for loop in schedule.get_loops(block):
                view = schedule.get(loop)
                if view.is_reduction and view.kind == "serial" and view.extent > 16:
                    distance = schedule.sample_categorical([0, 4, 16], [1 / 3] * 3)
                    schedule.annotate(loop, "prefetch", distance)
        return [schedule]


rules = [*ts.space.default_rules(), Prefetch()]
result = ts.tune(ts.ops.gemv(1024, 4096), rules=rules, trials=16, database=None)
assert "prefetch" in result.trace.as_python()
print(result)
