"""Writes the Parquet files of the tests, with pyarrow and datasets.

Run it in this folder: python make_parquet.py
"""

import datasets
import pyarrow as pa
import pyarrow.parquet as pq

SUMS = {"question": ["2+3?", "é?", "1/10?"], "answer": pa.array([5, -7, 0.1], pa.float32())}
CALL = {"function": {"name": "add", "arguments": {"b": 2, "a": 3}}}
# Its rows differ in shape, so each is stored with the other's keys.
CHATS = [
    {
        "prompt": [
            {"role": "user", "content": "2+3?"},
            {"role": "assistant", "content": None, "tool_calls": [CALL]},
            {"role": "tool", "content": "5"},
        ],
        "tools": [{"name": "add", "parameters": {"b": "int"}}],
        "reward_model": {"style": "rule", "ground_truth": ["5", "five"]},
    },
    {
        "prompt": [{"role": "user", "content": "Now?"}],
        "tools": [{"name": "time", "parameters": {"zone": "str"}}],
        "reward_model": {"style": "rule", "ground_truth": ["noon"]},
    },
]

for codec in ("snappy", "zstd", "gzip", "brotli"):
    options = {"compression": codec, "row_group_size": 2, "store_schema": False}
    pq.write_table(pa.table(SUMS), f"parquet/sums.{codec}.parquet", **options)
missing = pa.table({"problem": ["a", "b"], "answer": [1.0, float("nan")]})
pq.write_table(missing, "parquet/nan.parquet", store_schema=False)
pq.write_table(pa.Table.from_pylist(CHATS), "parquet/verl.parquet", store_schema=False)
# datasets stores what differs in shape as JSON.
datasets.Dataset.from_list(CHATS, on_mixed_types="use_json").to_parquet("parquet/datasets.parquet")
