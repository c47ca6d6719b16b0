-- Version 1. Names are VARBINARY, so that case, trailing spaces and NUL count. A batch is known by its end offset.

-- One row, which every writer locks first.
CREATE TABLE IF NOT EXISTS tierlog_meta (
  id TINYINT NOT NULL PRIMARY KEY,
  schema_version INT NOT NULL,
  cluster_id BINARY(32) NOT NULL,
  turns BIGINT NOT NULL DEFAULT 0,
  catalog_entries BIGINT NOT NULL DEFAULT 0,
  producers BIGINT NOT NULL DEFAULT 0,
  commit_bytes BIGINT NOT NULL DEFAULT 0
) ENGINE = InnoDB;

-- The topics: a snapshot, and the changes since.
CREATE TABLE IF NOT EXISTS tierlog_catalog (
  number BIGINT NOT NULL PRIMARY KEY,
  entry LONGBLOB NOT NULL
) ENGINE = InnoDB;

-- The zone is that of the last batches. There is none when zone_base is -1.
CREATE TABLE IF NOT EXISTS tierlog_shards (
  shard BIGINT NOT NULL PRIMARY KEY,
  swept_offset BIGINT NOT NULL,
  first_offset BIGINT NOT NULL,
  end_offset BIGINT NOT NULL,
  batches BIGINT NOT NULL,
  end_position BIGINT NOT NULL,
  first_position BIGINT NOT NULL,
  first_ms BIGINT NOT NULL,
  zone_base BIGINT NOT NULL,
  zone_min_ms BIGINT NOT NULL,
  zone_max_ms BIGINT NOT NULL
) ENGINE = InnoDB;

-- Kafka's record batches.
CREATE TABLE IF NOT EXISTS tierlog_batches (
  shard BIGINT NOT NULL,
  end_offset BIGINT NOT NULL,
  base_offset BIGINT NOT NULL,
  base_position BIGINT NOT NULL,
  size BIGINT NOT NULL,
  broker_ms BIGINT NOT NULL,
  min_ms BIGINT NOT NULL,
  max_ms BIGINT NOT NULL,
  batch LONGBLOB NOT NULL,
  PRIMARY KEY (shard, end_offset)
) ENGINE = InnoDB;

-- The index of keys and tags, by their hashes.
CREATE TABLE IF NOT EXISTS tierlog_terms (
  shard BIGINT NOT NULL,
  end_offset BIGINT NOT NULL,
  term BIGINT NOT NULL,
  base_offset BIGINT NOT NULL,
  PRIMARY KEY (shard, end_offset, term),
  KEY by_term (shard, term, end_offset, base_offset)
) ENGINE = InnoDB;

-- The index of times: their range in each run of batches.
CREATE TABLE IF NOT EXISTS tierlog_zones (
  shard BIGINT NOT NULL,
  end_offset BIGINT NOT NULL,
  base_offset BIGINT NOT NULL,
  min_ms BIGINT NOT NULL,
  max_ms BIGINT NOT NULL,
  PRIMARY KEY (shard, end_offset)
) ENGINE = InnoDB;

-- The last sequences of idempotent producers.
CREATE TABLE IF NOT EXISTS tierlog_producers (
  shard BIGINT NOT NULL,
  producer BIGINT NOT NULL,
  last_write_ms BIGINT NOT NULL,
  state VARBINARY(1024) NOT NULL,
  PRIMARY KEY (shard, producer)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS tierlog_commits (
  group_name VARBINARY(1024) NOT NULL,
  shard BIGINT NOT NULL,
  next_offset BIGINT UNSIGNED NOT NULL,
  epoch INT UNSIGNED,
  metadata VARBINARY(4096) NOT NULL,
  PRIMARY KEY (group_name, shard)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC
