"""Uses the S3 server with clients that are not tierlog's. The keys are in the usual variables.

bucket.py ENDPOINT create URL: makes a bucket.
bucket.py ENDPOINT table URL: prints "PARTITION OFFSET CRC" for each row of an Iceberg table, in order.
bucket.py ENDPOINT download URL DIRECTORY: copies every object.
"""

import os
import sys
import zlib
from typing import Any

import pyarrow.fs
from pyiceberg.table import StaticTable

ENDPOINT, ACTION, URL = sys.argv[1:4]
ACCESS_KEY = os.environ["AWS_ACCESS_KEY_ID"]
SECRET_KEY = os.environ["AWS_SECRET_ACCESS_KEY"]
REGION = "us-east-1"


def print_table() -> None:
    properties = {
        "s3.endpoint": ENDPOINT,
        "s3.region": REGION,
        "s3.access-key-id": ACCESS_KEY,
        "s3.secret-access-key": SECRET_KEY,
    }
    rows = StaticTable.from_metadata(URL, properties).scan().to_arrow()
    for batch in rows.sort_by([("partition", "ascending"), ("offset", "ascending")]).to_batches(10_000):
        for row in batch.to_pylist():
            print(row["partition"], row["offset"], zlib.crc32((row["key"] or b"") + (row["value"] or b"")))


def connect() -> Any:
    return pyarrow.fs.S3FileSystem(
        access_key=ACCESS_KEY,
        secret_key=SECRET_KEY,
        region=REGION,
        endpoint_override=ENDPOINT,
        allow_bucket_creation=True,
    )


def create() -> None:
    connect().create_dir(URL.removeprefix("s3://"))


def download() -> None:
    bucket = connect()
    root = URL.removeprefix("s3://")
    for found in bucket.get_file_info(pyarrow.fs.FileSelector(root, recursive=True)):
        if found.is_file:
            path = sys.argv[4] + found.path.removeprefix(root)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with bucket.open_input_stream(found.path, compression=None) as source, open(path, "wb") as copy:
                copy.write(source.read())


{"create": create, "table": print_table, "download": download}[ACTION]()
