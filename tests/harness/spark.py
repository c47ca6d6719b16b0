"""Apache Spark with Iceberg, in a JVM that this process starts."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .process import CACHE, fetch_jars


@contextmanager
def spark_session(directory: Path, settings: dict[str, str], more_jars: Sequence[str] = ()) -> Iterator[Any]:
    """A session on all of this machine's cores, with its scratch files in `directory`."""
    fetch_jars("spark")
    from pyspark import SparkContext
    from pyspark.sql import SparkSession

    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    jars = [*(CACHE / "spark.classpath").read_text().split(":"), *more_jars]
    usual = {
        # Spark has its own, later, releases of the logger and of Netty.
        "spark.driver.extraClassPath": ":".join(
            jar for jar in jars if not re.search("/org/slf4j/|/io/netty/", jar)
        ),
        "spark.local.dir": str(directory / "spark"),
        "spark.log.level": "ERROR",
        "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.warehouse.dir": str(directory / "spark-warehouse"),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    session = SparkSession.builder.master("local[*]").config(map=usual | settings).getOrCreate()
    try:
        yield session
    finally:
        session.stop()
        # The JVM ends with its input. PySpark would keep it, and its settings, for the next session.
        gateway = SparkContext._gateway
        gateway.shutdown()
        gateway.proc.stdin.close()
        gateway.proc.wait()
        SparkContext._gateway = SparkContext._jvm = None


def catalog_settings(name: str, **options: str) -> dict[str, str]:
    """For an Iceberg catalog that sees the commits of others at once."""
    prefix = f"spark.sql.catalog.{name}"
    settings = {prefix: "org.apache.iceberg.spark.SparkCatalog", f"{prefix}.cache-enabled": "false"}
    return settings | {f"{prefix}.{option}": value for option, value in options.items()}
