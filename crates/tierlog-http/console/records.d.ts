// What the views of records and groups add to types.d.ts.

interface Column<Row> {
  /** Left out on a narrow screen. */
  minor?: boolean;
}

type Order = "newest" | "oldest" | "offset";

type Style = "decoded" | "plain" | "base64";

/** With a schema's id, `key` or `value` is the text of the JSON that it was decoded to. */
interface LogRecord {
  key_schema_id?: number;
  value_schema_id?: number;
  decode_error?: string;
}

/** How the broker understood `from` and `until`. An open end is null. */
type SearchedRange = Record<`${"from" | "until"}_${"offset" | "ms"}`, number | null>;

interface RecordPage {
  previous?: string | null;
  range: SearchedRange;
}

/** An answer of the tail's route. */
interface Polled {
  records: LogRecord[];
  position: string;
  next: string | null;
  arrived: number;
  expired: number;
  lost: number;
}

interface GroupSummary {
  backlog: number;
}

interface Group {
  without_commit: { topic: string; partition: number; first: number; end: number; backlog: number }[];
  backlog: number;
}

/** With no commit, `offset` is the partition's first. */
interface GroupPartition extends Place {
  isCommitted: boolean;
  /** The client that it is assigned to. */
  reader?: string;
}
