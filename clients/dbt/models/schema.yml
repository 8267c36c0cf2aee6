sources:
  - { name: shop, schema: public, tables: [{ name: customers }] }
  - { name: sales, tables: [{ name: orders }] }
models:
  - name: revenue
    description: What each customer has spent
    columns:
      - name: name
        description: The customer's name
        data_tests:
          - unique
          - not_null
          - relationships:
              arguments: { to: "ref('located')", field: name }
      - name: region
        data_tests:
          - accepted_values:
              arguments: { values: [Nordics] }
  - name: daily
    columns:
      - { name: day, data_tests: [unique] }
