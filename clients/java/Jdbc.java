import java.sql.*;
import java.util.*;

/** Prints what pgjdbc sees. */
class Jdbc {
    public static void main(String[] arguments) throws SQLException {
        Map<String, String> env = System.getenv();
        String url = "jdbc:postgresql://127.0.0.1:" + env.get("PGPORT") + "/" + env.get("PGDATABASE");
        try (Connection connection = DriverManager.getConnection(url, env.get("PGUSER"), env.get("PGPASSWORD"))) {
            metadata(connection.getMetaData());
            statements(connection);
            transactions(connection);
        }
    }

    static void metadata(DatabaseMetaData meta) throws SQLException {
        show(meta.getSchemas(null, "%l%s"));
        show(meta.getTables(null, "sales", "%", null));
        show(meta.getTables(null, "public", "%", new String[] {"TABLE", "VIEW"}));
        show(meta.getColumns(null, "public", "%", "%"));
        show(meta.getColumns(null, "sales", "orders", "%"));
        show(meta.getPrimaryKeys(null, "sales", "orders"));
        show(meta.getBestRowIdentifier(null, "sales", "orders", 0, true));
        show(meta.getIndexInfo(null, "sales", "orders", false, true), "CARDINALITY", "PAGES");
        show(meta.getImportedKeys(null, "sales", "orders"));
        show(meta.getExportedKeys(null, "public", "customers"));
        show(meta.getTablePrivileges(null, "sales", "orders"));
        show(meta.getColumnPrivileges(null, "public", "names", "%"));
        show(meta.getFunctions(null, "public", "%"));
        show(meta.getProcedures(null, "public", "%"));
        show(meta.getFunctionColumns(null, "public", "%", "%"));
        show(meta.getUDTs(null, "public", "%", new int[] {Types.DISTINCT}));
        System.out.println(meta.getMaxColumnNameLength() + " " + meta.getMaxColumnsInIndex());
        System.out.println(meta.getDefaultTransactionIsolation() + " " + meta.getSQLKeywords().contains("ilike"));
        System.out.println(meta.getTypeInfo().next() + " " + meta.getCatalogs().next());
    }

    static void statements(Connection connection) throws SQLException {
        // From the fifth run on, the statement is named and its results are binary.
        PreparedStatement select = connection.prepareStatement("SELECT * FROM every_type WHERE a_int4 = ?");
        for (int run = 0; run < 7; run++) {
            select.setInt(1, 4);
            show(select.executeQuery(), "a_bytea");
        }
        ResultSetMetaData columns = connection.prepareStatement("SELECT id, name, email, 1 FROM customers").getMetaData();
        for (int at = 1; at <= columns.getColumnCount(); at++) {
            System.out.println(List.of(
                columns.getColumnTypeName(at), columns.getPrecision(at), columns.getTableName(at), columns.isNullable(at)));
        }
        PreparedStatement insert = connection.prepareStatement(
            "INSERT INTO customers (name, joined, tags) VALUES (?, ?, ?)", new String[] {"id"});
        for (int row = 0; row < 10; row++) {
            insert.setString(1, "name " + row);
            insert.setObject(2, java.time.LocalDate.of(2024, 1, 1 + row));
            insert.setArray(3, connection.createArrayOf("text", new String[] {"a", null}));
            insert.addBatch();
        }
        System.out.println(Arrays.toString(insert.executeBatch()));
        show(insert.getGeneratedKeys());
    }

    static void transactions(Connection connection) throws SQLException {
        connection.setAutoCommit(false);
        connection.setReadOnly(true);
        connection.setTransactionIsolation(Connection.TRANSACTION_REPEATABLE_READ);
        Statement statement = connection.createStatement();
        Savepoint savepoint = connection.setSavepoint();
        try {
            statement.execute("DELETE FROM customers");
        } catch (SQLException refusal) {
            System.out.println(refusal.getSQLState());
        }
        connection.rollback(savepoint);
        statement.setFetchSize(300);
        show(statement.executeQuery("SELECT * FROM sales.orders ORDER BY id"));
        connection.commit();
        System.out.println(connection.getSchema() + " " + connection.getCatalog() + " " + connection.isValid(60));
    }

    static void show(ResultSet rows, String... omitted) throws SQLException {
        ResultSetMetaData columns = rows.getMetaData();
        while (rows.next()) {
            StringJoiner line = new StringJoiner("|");
            for (int at = 1; at <= columns.getColumnCount(); at++) {
                if (Arrays.stream(omitted).noneMatch(columns.getColumnLabel(at)::equalsIgnoreCase)) {
                    line.add(rows.getString(at));
                }
            }
            System.out.println(line);
        }
        System.out.println("--");
    }
}
