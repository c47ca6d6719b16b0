// What the views of records and groups add to types.d.ts.

interface Column<Row> {
  /** Left out on a narrow screen. */
  minor?: boolean;
}
