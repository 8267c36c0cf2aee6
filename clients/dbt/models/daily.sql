{{ config(materialized='incremental', unique_key='day', on_schema_change='append_new_columns') }}

select placed::date as day, sum(amount) as total
from {{ source('sales', 'orders') }}
{% if is_incremental() %}
where placed >= (select max(day) from {{ this }})
{% endif %}
group by 1
