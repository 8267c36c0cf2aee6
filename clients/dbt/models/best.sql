select name from {{ ref('revenue') }} order by total desc limit 1
