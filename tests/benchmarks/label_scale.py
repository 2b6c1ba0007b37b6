"""CPU time to code and audit tables whose labels are numbers, tags or partly empty, beside plain classes."""

import time

import numpy as np
import polars as pl

from edt_augment.data import build_table, code_table
from edt_augment.data.audit import Audit


def tables(rows):
    """Each kind of table, with its label. Cells are text, as they come from a CSV file."""
    rng = np.random.default_rng(rows)

    def text(numbers):
        return pl.Series(numbers).cast(pl.String)

    def blanked(column, share):
        return column.scatter(np.flatnonzero(rng.random(rows) < share), None)

    camera, classes = text(rng.integers(20, size=rows)), text(rng.integers(1000, size=rows))
    yield "1,000 classes", {"y": classes, "camera": camera}, "y"
    few = blanked(camera.clone(), 1 - 100 / rows)
    yield "Half unlabelled, 100 domains given", {"y": blanked(classes.clone(), 0.5), "camera": few}, "y"
    yield "A number, a tenth empty", {"y": blanked(text(rng.normal(size=rows)), 0.1), "camera": camera}, "y"
    draws = "t" + text((300 * rng.random(5 * rows) ** 2).astype(int))
    frame = pl.DataFrame(
        {"tags": draws.reshape((rows, 5)).arr.to_list(), "count": rng.integers(6, size=rows)}
    )
    lists = frame.select(pl.col("tags").list.head(pl.col("count"))).to_series()
    yield "Up to 5 of 300 tags, as text", {"y": lists.list.join(";"), "camera": camera}, "y"
    yield "The same, as lists", {"y": lists, "camera": camera}, "y"
    columns = {f"t{tag}": text((rng.random(rows) < 0.1).astype(int)) for tag in range(14)}
    yield "14 columns of 0 and 1", columns | {"camera": camera}, list(columns)


def timed(call, *arguments, **options):
    start = time.process_time()
    return call(*arguments, **options), time.process_time() - start


def main():
    for rows in (1000, 1_000_000):
        for title, columns, label in tables(rows):
            table, building = timed(build_table, columns, label=label)
            _, auditing = timed(lambda table: Audit(table).as_json(), table)
            _, coding = timed(code_table, columns, table.factors, labels=table.labels, training_only=True)
            print(
                f"{title:36} {rows:9,}  read {building:6.3f} s  audit {auditing:6.3f} s  code {coding:6.3f} s"
            )


if __name__ == "__main__":
    main()
