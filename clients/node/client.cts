const { Client } = require("pg");
const Cursor = require("pg-cursor");

function show(seen: unknown): void {
  console.log(JSON.stringify(seen));
}

async function main(): Promise<void> {
  const client = new Client({
    statement_timeout: 60_000,
    lock_timeout: 1000,
    idle_in_transaction_session_timeout: 60_000,
    options: "-c search_path=sales,public",
  });
  await client.connect();
  show((await client.query("SELECT * FROM every_type ORDER BY 1")).rows);
  show((await client.query("SHOW statement_timeout")).rows);
  for (const ids of [[1, 2], [], [1000]]) {
    const text = "SELECT id, amount FROM orders WHERE id = ANY($1) AND placed > $2 ORDER BY id";
    show((await client.query({ name: "orders", text, values: [ids, new Date(0)] })).rows);
  }
  const insert = "INSERT INTO customers (name, tags) VALUES ($1, $2) RETURNING *";
  const { command, rowCount, rows } = await client.query(insert, ["C", ["x", null]]);
  show([command, rowCount, rows]);
  await client.query("SELECT nope").catch((error: { code: string }) => show(error.code));

  const cursor = client.query(new Cursor("SELECT id FROM orders WHERE id > $1 ORDER BY id", [5]));
  show([await cursor.read(2), await cursor.read(3)]);
  await cursor.close();
  await client.end();
}

main();
