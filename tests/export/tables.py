"""An exported table or directory of Parquet files, as other programs see it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import duckdb
import polars
import pyarrow
import pyarrow.compute
import pyarrow.dataset
import pyarrow.fs
import pyarrow.parquet
from fsspec.implementations.arrow import ArrowFSWrapper
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.table import StaticTable

from harness.services import Minio

REGION = "us-east-1"
Row = dict[str, Any]


@dataclass
class Store:
    """A directory or a bucket, with what each program needs to reach it."""

    url: str
    files: Any
    # The exporter's `bucket.*` settings, PyIceberg's properties, and Polars' storage options.
    settings: dict[str, str] = field(default_factory=dict)
    properties: dict[str, str] = field(default_factory=dict)
    options: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of_directory(cls, directory: Path) -> Self:
        return cls(str(directory), pyarrow.fs.LocalFileSystem())

    @classmethod
    def of_minio(cls, minio: Minio, bucket: str) -> Self:
        key = minio.KEY
        files = pyarrow.fs.S3FileSystem(
            access_key=key,
            secret_key=key,
            region=REGION,
            endpoint_override=minio.url,
            allow_bucket_creation=True,
        )
        files.create_dir(bucket)
        access = {"endpoint": minio.url, "region": REGION, "access_key_id": key, "secret_access_key": key}
        return cls(
            f"s3://{bucket}",
            files,
            {f"bucket.{name}": value for name, value in access.items()},
            {f"s3.{name.replace('_', '-')}": value for name, value in access.items()},
            {f"aws_{name}": value for name, value in access.items()},
        )

    def listing(self, url: str) -> list[str]:
        selector = pyarrow.fs.FileSelector(path_of(url), allow_not_found=True, recursive=True)
        return sorted(found.path for found in self.files.get_file_info(selector) if found.is_file)


def path_of(url: str) -> str:
    return url.removeprefix("s3://").removeprefix("file://").removeprefix("file:")


class Totals(NamedTuple):
    records: int
    offsets: int
    # The sum of `value.amount`.
    amount: int


class Output:
    """What lies under one `--to`."""

    def __init__(self, store: Store, name: str) -> None:
        self.store = store
        self.url = f"{store.url}/{name}"
        self.flags = ["--to", self.url, *(f"--to-set={key}={value}" for key, value in store.settings.items())]

    def data_files(self) -> list[str]:
        """The paths of those that a reader reads."""
        raise NotImplementedError

    def arrow(self) -> Any:
        raise NotImplementedError

    def polars(self) -> Any:
        raise NotImplementedError

    def listing(self) -> list[str]:
        return self.store.listing(self.url)

    def rows(self) -> list[Row]:
        return sorted(self.arrow().to_pylist(), key=lambda row: (row["partition"], row["offset"]))

    def values(self) -> list[Any]:
        """As PyIceberg reads them, which shows a null list of structs as an empty one."""
        return [row.get("value") for row in self.rows()]

    def polars_values(self) -> list[Any]:
        return list(self.polars().sort("partition", "offset").collect()["value"].to_list())

    def totals(self) -> dict[str, Totals]:
        """As each engine counts them."""
        rows = self.arrow()
        amounts = pyarrow.compute.struct_field(rows["value"], "amount")
        sums = (pyarrow.compute.sum(column).as_py() for column in (rows["offset"], amounts))
        amount = polars.col("value").struct.field("amount")
        by_polars = self.polars().select(polars.len(), polars.col("offset").sum(), amount.sum())
        return {
            "PyIceberg or PyArrow": Totals(len(rows), *sums),
            "DuckDB": Totals(*self.duckdb('count(*), sum("offset"), sum(value.amount)')[0]),
            "Polars": Totals(*by_polars.collect().row(0)),
        }

    def duckdb(self, selection: str) -> Any:
        """It reads the data files. Its extensions for Iceberg and S3 would be downloads from its own site."""
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            files = self.data_files()
            if self.url.startswith("s3://"):
                database.register_filesystem(_Bucket(self.store.files, skip_instance_cache=True))
                files = [f"{_Bucket.protocol}://{file}" for file in files]
            query = f"SELECT {selection} FROM read_parquet(?, union_by_name = true)"
            return database.execute(query, [files]).fetchall()

    def assert_every_engine_reads_the_same(self) -> None:
        """For names and types that an engine might refuse."""
        rows = self.rows()
        assert self.polars_values() == self.values()
        assert len(self.duckdb("to_json(value)")) == len(rows)


class _Bucket(ArrowFSWrapper):  # type: ignore[misc]
    """PyArrow's S3, under a scheme that DuckDB does not take for its own extension's."""

    protocol = "bucket"

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return path.removeprefix(f"{cls.protocol}://")


class ParquetFiles(Output):
    def __init__(self, store: Store, name: str) -> None:
        super().__init__(store, name)
        self.flags.append("--format=parquet")

    def data_files(self) -> list[str]:
        return [path for path in self.listing() if path.endswith(".parquet")]

    def _schema(self) -> Any:
        schemas = (pyarrow.parquet.read_schema(f, filesystem=self.store.files) for f in self.data_files())
        return pyarrow.unify_schemas(list(schemas))

    def arrow(self) -> Any:
        return pyarrow.dataset.dataset(
            path_of(self.url), self._schema(), filesystem=self.store.files
        ).to_table()

    def polars(self) -> Any:
        return polars.scan_parquet(
            f"{self.url}/*/*.parquet",
            schema=polars.from_arrow(self._schema().empty_table()).schema,
            missing_columns="insert",
            cast_options=polars.ScanCastOptions(missing_struct_fields="insert"),
            storage_options=self.store.options or None,
        )


class IcebergTable(Output):
    """With no catalog, it is found through its version hint."""

    def load(self) -> Any:
        return StaticTable.from_metadata(self.url, self.store.properties)

    def data_files(self, row_filter: Any = "true") -> list[str]:
        return sorted(path_of(task.file.file_path) for task in self.load().scan(row_filter).plan_files())

    def arrow(self) -> Any:
        return self.load().scan().to_arrow()

    def polars(self) -> Any:
        return polars.scan_iceberg(self.load(), storage_options=self.store.properties or None)

    def type_of(self, name: str) -> str:
        return str(self.load().schema().find_type(name))

    def assert_files_have_the_tables_ids(self) -> None:
        """No id has ever named two fields, and each field of each file has the id of its name."""
        names: dict[int, str] = {}
        for schema in self.load().schemas().values():
            for number in schema.field_ids:
                name = schema.find_column_name(number)
                assert names.setdefault(number, name) == name
        for file in self.data_files():
            for column in pyarrow.parquet.read_schema(file, filesystem=self.store.files):
                for number, name in _ids(column, column.name):
                    assert names[number] == name, file


def _ids(column: Any, name: str) -> list[tuple[int, str]]:
    if pyarrow.types.is_map(column.type):
        children = [column.type.key_field, column.type.item_field]
    else:
        children = [column.type.field(index) for index in range(column.type.num_fields)]
    below = (found for child in children for found in _ids(child, f"{name}.{child.name}"))
    return [(int(column.metadata[b"PARQUET:field_id"]), name), *below]


class CatalogTable(IcebergTable):
    """A table of a REST catalog, found through PyIceberg's client."""

    def __init__(self, store: Store, name: str, catalog_url: str, token: str = "") -> None:
        super().__init__(store, name)
        self.name = f"lake.{name}"
        self.flags += ["--catalog", catalog_url, "--table", self.name]
        self.catalog = rest_client(catalog_url, store, token)

    def load(self) -> Any:
        return self.catalog.load_table(self.name)


def rest_client(url: str, store: Store, token: str = "") -> Any:
    return RestCatalog("rest", uri=url, **store.properties, **({"token": token} if token else {}))
