select c.id, c.name, r.region
from {{ source('shop', 'customers') }} c
join {{ ref('regions') }} r using (country)
