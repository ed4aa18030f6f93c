"""Parquet, repacked in small compressed blocks, since reaching one row of the file can mean decoding a million."""

from bisect import bisect_right
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from llenvs.errors import InputError
from llenvs.files.rows import Row, Rows, check_distinct

_BLOCK = 128


class ParquetRows(Rows):
    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._blocks: list[bytes] = []
        self._starts = [0]
        with path.open("rb") as file:
            try:
                parquet = pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
                self.columns = tuple(parquet.schema_arrow.names)
                check_distinct(self.columns, self.name)
                for batch in parquet.iter_batches(_BLOCK, use_threads=False):
                    batch.validate(full=True)
                    self._blocks.append(_pack(_widen_floats(batch)))
                    self._starts.append(self._starts[-1] + len(batch))
            except (pa.ArrowException, OSError) as error:
                cause = " ".join(str(error).split()).rstrip(".")
                raise InputError(f"{self.name} is not a whole Parquet file ({cause}). Write it again.") from None

    def __len__(self) -> int:
        return self._starts[-1]

    def _read(self, start: int, stop: int) -> list[Row]:
        rows: list[Row] = []
        number = bisect_right(self._starts, start) - 1
        while start < stop:
            batch = _unpack(self._blocks[number])
            rows += batch[start - self._starts[number] : stop - self._starts[number]].to_pylist()
            number += 1
            start = self._starts[number]
        return rows


def _widen_floats(batch: pa.RecordBatch) -> pa.RecordBatch:
    """A 32-bit 1.1 goes by way of its text, or Python would show it as 1.100000023841858."""
    for place, column in enumerate(batch.columns):
        if column.type == pa.float32():
            batch = batch.set_column(place, batch.schema.names[place], column.cast(pa.string()).cast(pa.float64()))
    return batch


def _pack(batch: pa.RecordBatch) -> bytes:
    batch = batch.replace_schema_metadata()
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with pa.ipc.new_stream(sink, batch.schema, options=options) as writer:
        writer.write_batch(batch)
    return bytes(sink.getvalue())


def _unpack(block: bytes) -> pa.RecordBatch:
    return pa.ipc.open_stream(block, options=pa.ipc.IpcReadOptions(use_threads=False)).read_next_batch()
