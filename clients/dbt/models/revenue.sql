{{ config(materialized='table', indexes=[{'columns': ['name']}]) }}

select l.name, l.region, sum(o.amount) as total
from {{ source('sales', 'orders') }} o
join {{ ref('located') }} l on l.id = o.customer
group by 1, 2
