"""Parquet files."""

from __future__ import annotations

from collections.abc import Iterator

import pyarrow as pa

from ldpjax.io.arrays import File, reading, unusable
from ldpjax.io.table import CHUNK, Column, Floats, Table


def read_parquet(name: str, file: File) -> Table:
    import pyarrow.parquet as pq

    with reading(name, "Parquet"):
        parquet = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
    schema = parquet.schema_arrow

    def column(position: int, field: pa.Field) -> Column:
        kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        # Asking for a name gives every column that has it.
        namesake = schema.get_all_field_indices(field.name).index(position)

        def cells(size: int) -> Iterator[pa.ChunkedArray]:
            held = pa.chunked_array([], kind)
            with reading(name, "Parquet"):
                for batch in parquet.iter_batches(size, columns=[field.name], use_threads=False):
                    held = pa.chunked_array([*held.chunks, batch[namesake].cast(kind)])
                    if len(held) >= size:  # Batches can end early, at a row group's end.
                        yield held[:size]
                        held = held[size:]
            if len(held):
                yield held

        def floats() -> Iterator[Floats]:
            return (chunk.cast(pa.float64(), safe=False).to_numpy() for chunk in cells(CHUNK))

        if pa.types.is_nested(kind):
            return unusable(field.name, f"{name}: {field.name} is nested; save flat columns")
        real = pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_boolean
        header = "index" if field.name.startswith("__index_") else field.name
        numeric = any(test(kind) for test in real)
        return Column(header, parquet.metadata.num_rows, cells, floats if numeric else None)

    return Table(name, [column(*item) for item in enumerate(schema)])
