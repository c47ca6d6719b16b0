// The parts of the API's answers that the console uses. /openapi.json describes them.

type Child = Node | string | number | null | undefined | false | Child[];

/** Parameters of an address. A list repeats one, and an empty string or list leaves it out. */
type Changes = Record<string, string | number | string[]>;

/** What a view is given. `signal` fires when the user leaves it. */
interface Visit {
  name: string;
  query: URLSearchParams;
  identity: Identity;
  signal: AbortSignal;
}

interface Column<Row> {
  title: string;
  cell: (row: Row) => Child;
  /** What it sorts by. */
  order?: (row: Row) => string | number;
  numeric?: boolean;
}

interface User {
  name: string;
  role: string;
  topics: string[];
}

interface Identity {
  /** Null on a broker that has no way to log in. */
  user: User | null;
  cluster_operations: string[];
  schema_registry?: string;
}

type Acl = Record<
  "resource_type" | "name" | "pattern" | "principal" | "host" | "operation" | "permission",
  string
>;

interface Quotas {
  user: string | null;
  default_user: boolean;
  client_id: string | null;
  default_client_id: boolean;
  rates: Record<string, number | undefined>;
}

interface Status {
  storage_type: string;
  ready: boolean;
  problems: string[];
  topics: number;
  tiers: Tiers | null;
}

/** All that is known of how things stand. */
interface Situation {
  status: Status;
  cluster: Cluster | null;
}

type Totals = Record<
  "archives" | "unshipped_age_ms" | `${"unshipped" | "unarchived" | "disk" | "stored" | "record"}_bytes`,
  number
>;

type Requests = Record<"put" | "get" | "list" | "delete" | "failed" | `${"up" | "down"}loaded_bytes`, number>;

interface Tiers {
  unsynced_bytes: number;
  unshipped_bytes: number;
  unshipped_age_ms: number;
  unarchived_bytes: number;
  backlog_bytes: number;
  compaction_backlog_bytes: number;
  pending_erasures: number;
  open_transaction_age_ms: number;
  disk: { path: string; bytes: number; free_bytes: number; capacity_bytes: number; set_aside: string[] };
  cache: { memory_bytes: number; disk_bytes: number; hits: number; misses: number };
  bucket: {
    url: string;
    format: number;
    newest_format: number;
    offload: boolean;
    archives: number;
    stored_bytes: number;
    record_bytes: number;
    index_bytes: number;
    condemned_bytes: number;
    dead_bytes: number;
    requests: Requests;
  };
}

interface Erasure {
  id: string;
  topic: string | null;
  keys: number;
  age_ms: number;
  rewritten: boolean;
}

interface Prices {
  currency: string;
  storage_per_gib_month: number;
  put_per_1000: number;
  get_per_1000: number;
  download_per_gib: number;
}

interface Cost extends Record<
  "storage" | "puts" | "gets" | "downloads",
  { quantity: number; monthly: number }
> {
  monthly: number;
  window_seconds: number;
  prices: Prices;
  stored: Record<"topics" | "deleted_topics" | "tail" | "index" | "metadata" | "to_be_deleted", number> & {
    shares_are_estimated: boolean;
  };
  bucket_durability_topics: string[];
  doubts: string[];
  cluster?: Cost;
}

type Throughput = Record<
  "times_ms" | "written_records" | `${"written" | "read" | "uploaded" | "downloaded"}_bytes`,
  number[]
>;

interface Sizes {
  bytes: number;
  archived_bytes: number;
  stored_bytes: number;
}

interface TopicSummary extends Sizes {
  name: string;
  partitions: number;
  unavailable_partitions: number;
  records: number;
  upper_bound?: boolean;
}

/** One that is `unavailable` has no offsets and no sizes. */
interface Partition extends Sizes {
  partition: number;
  broker?: number;
  replicas?: number[];
  isr?: number[];
  unavailable?: string;
  first: number;
  end: number;
  high_watermark?: number;
  records?: number;
  upper_bound?: boolean;
}

interface Topic {
  settings: Record<string, string>;
  defaults: Record<string, string>;
  partitions: Partition[];
  authorized_operations: string[];
}

interface MirroredPartition {
  partition: number;
  state: string;
  source_end: number | null;
  lag_records: number | null;
  lag_seconds: number;
  reported_ms_ago: number | null;
  problem: string | null;
}

interface Mirror {
  topic: string;
  mirrored: boolean;
  partitions: MirroredPartition[];
}

/** Each field is text or null, or else is there in base64. */
type Fields = { [Name in "key" | "value" | "tag"]?: string | null } & {
  [Name in `${"key" | "value" | "tag"}_base64`]?: string;
};

interface LogRecord extends Fields {
  partition: number;
  offset: number;
  timestamp: number;
  headers: Fields[];
}

interface RecordPage {
  records: LogRecord[];
  next: string | null;
}

interface GroupSummary {
  name: string;
  state: string;
  members: number;
  topics: string[];
  lag: number;
  upper_bound?: boolean;
}

interface Member {
  member_id: string;
  client_id: string;
  host: string;
  assignment: [string, number[]][];
}

interface Place {
  topic: string;
  partition: number;
  offset: number;
  end: number;
  lag: number;
  upper_bound?: boolean;
}

interface Group {
  state: string;
  members: Member[];
  offsets: Place[];
  lag: number;
  upper_bound?: boolean;
}

interface Transaction {
  id: string;
  state: string;
  user: string | null;
  timeout_ms: number;
  age_ms: number | null;
  partitions: Record<string, number[]>;
}

/** In one partition. Its `id` is null if it hangs, or the user may not see that. */
interface OpenTransaction {
  partition: number;
  first: number;
  age_ms: number;
  producer_id: string;
  id: string | null;
  hanging: boolean;
}

interface Broker {
  node_id: number;
  version: string;
  kafka: string[];
  http: string;
  started_ms: number;
  ready: boolean;
  read_only: boolean;
  storage_type: string;
  durability: string;
  cluster_id: string;
  epoch: number;
  partitions: number;
  connections: number | null;
}

interface Log {
  log: number;
  owner: number | null;
  home: number | null;
  serving: boolean;
  waiting: string | null;
  epoch: number;
  partitions: number;
  wanted_followers: number;
  followers: number[];
  in_sync: number[];
  may_have_lost: string | null;
  lossy_epoch: number | null;
}

interface BrokerHealth {
  node_id: number;
  version: string;
  zone: string;
  kafka: string[];
  http: string;
  leaving: boolean;
  state: "up" | "silent" | "down" | "unknown";
  down_since_ms: number | null;
  report: { problems: string[]; tiers: Tiers } | null;
}

interface Cluster {
  node_id: number;
  logs: Log[];
  health: Record<"problems" | "warnings" | "doubts", string[]> & { brokers: BrokerHealth[]; totals: Totals };
}
