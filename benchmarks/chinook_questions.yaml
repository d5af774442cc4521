# Everyday questions on the Chinook database (Luis Rocha, MIT), model-labelled.
# Each has its SQL for PostgreSQL, and the one call that should give the same rows.

- ask: What is our total revenue?
  sql: SELECT sum(total) FROM invoice
  call: {table: invoice, aggregates: [{function: sum, column: total}]}
- ask: Revenue by year
  sql: SELECT to_char(invoice_date, 'YYYY'), sum(total) FROM invoice GROUP BY 1
  call: {table: invoice, group_by: [{column: invoice_date, by: year}], aggregates: [{function: sum, column: total}]}
- ask: Revenue by month in 2024
  sql: SELECT to_char(invoice_date, 'YYYY-MM'), sum(total) FROM invoice WHERE extract(year FROM invoice_date) = 2024 GROUP BY 1
  call: {table: invoice, group_by: [{column: invoice_date, by: month}], aggregates: [{function: sum, column: total}],
    where: [{column: invoice_date, op: ">=", value: "2024-01-01"}, {column: invoice_date, op: "<", value: "2025-01-01"}]}
- ask: Invoices per quarter
  sql: SELECT to_char(invoice_date, 'YYYY-"Q"Q'), count(*) FROM invoice GROUP BY 1
  call: {table: invoice, group_by: [{column: invoice_date, by: quarter}], aggregates: [{function: count}]}
- ask: Weekly sales since October 2025
  sql: SELECT to_char(invoice_date, 'IYYY-"W"IW'), sum(total) FROM invoice WHERE invoice_date >= '2025-10-01' GROUP BY 1
  call: {table: invoice, group_by: [{column: invoice_date, by: week}], aggregates: [{function: sum, column: total}],
    where: [{column: invoice_date, op: ">=", value: "2025-10-01"}]}
- ask: Revenue by genre and year
  sql: SELECT g.name, to_char(invoice_date, 'YYYY'), sum(l.unit_price * quantity) FROM invoice_line l JOIN invoice USING (invoice_id)
    JOIN track USING (track_id) JOIN genre g USING (genre_id) GROUP BY 1, 2
  call: {table: invoice_line, joins: [{table: invoice}, {table: track}, {table: genre}],
    group_by: [genre.name, {column: invoice_date, by: year}],
    aggregates: [&revenue {function: sum, of: {multiply: [invoice_line.unit_price, quantity]}, as: revenue}]}
- ask: The three best genres of each year
  sql: SELECT y, name, r FROM (SELECT to_char(invoice_date, 'YYYY') y, g.name, sum(l.unit_price * quantity) r, row_number() OVER
    (PARTITION BY to_char(invoice_date, 'YYYY') ORDER BY sum(l.unit_price * quantity) DESC, g.name) n FROM invoice_line l
    JOIN invoice USING (invoice_id) JOIN track USING (track_id) JOIN genre g USING (genre_id) GROUP BY 1, 2) x WHERE n <= 3
  call: {table: invoice_line, joins: [{table: invoice}, {table: track}, {table: genre}], aggregates: [*revenue],
    group_by: [{column: invoice_date, by: year, as: year}, genre.name], order_by: [{column: revenue, direction: desc}], top: {n: 3, per: [year]}}
- ask: The five best-selling artists
  sql: SELECT a.name, sum(l.unit_price * quantity) FROM invoice_line l JOIN track USING (track_id) JOIN album USING (album_id)
    JOIN artist a USING (artist_id) GROUP BY 1 ORDER BY 2 DESC LIMIT 5
  call: {table: invoice_line, joins: [{table: track}, {table: album}, {table: artist}], group_by: [artist.name],
    aggregates: [*revenue], order_by: [{column: revenue, direction: desc}], limit: 5}
- ask: Our three biggest customers
  sql: SELECT customer_id, last_name, sum(total) FROM customer JOIN invoice USING (customer_id) GROUP BY 1 ORDER BY 3 DESC LIMIT 3
  call: {table: customer, joins: [{table: invoice}], group_by: [customer.customer_id, last_name],
    aggregates: [{function: sum, column: total}], order_by: [{column: sum_total, direction: desc}], limit: 3}
- ask: Sales of each support rep
  sql: SELECT e.last_name, sum(total) FROM invoice JOIN customer USING (customer_id) JOIN employee e ON employee_id = support_rep_id GROUP BY 1
  call: {table: invoice, joins: [{table: customer}, {table: employee}], group_by: [employee.last_name], aggregates: [{function: sum, column: total}]}
- ask: How many customers does each employee look after, including those with none?
  sql: SELECT e.last_name, count(customer_id) FROM employee e LEFT JOIN customer ON employee_id = support_rep_id GROUP BY 1
  call: {table: employee, joins: [{table: customer, type: left}], group_by: [employee.last_name], aggregates: [{function: count, column: customer_id}]}
- ask: Who reports to whom?
  sql: SELECT e.last_name, b.last_name FROM employee e LEFT JOIN employee b ON e.reports_to = b.employee_id
  call: {table: employee, joins: [{table: employee, as: boss, type: left, "on": [employee.reports_to, boss.employee_id]}],
    columns: [employee.last_name, {column: boss.last_name, as: boss}]}
- ask: Average invoice by country
  sql: SELECT billing_country, avg(total) FROM invoice GROUP BY 1
  call: {table: invoice, group_by: [billing_country], aggregates: [{function: avg, column: total}]}
- ask: Countries that brought in over 100
  sql: SELECT billing_country, sum(total) FROM invoice GROUP BY 1 HAVING sum(total) > 100
  call: {table: invoice, group_by: [billing_country], aggregates: [{function: sum, column: total}], having: [{column: sum_total, op: ">", value: 100}]}
- ask: How many customers bought in each year?
  sql: SELECT to_char(invoice_date, 'YYYY'), count(DISTINCT customer_id) FROM invoice GROUP BY 1
  call: {table: invoice, group_by: [{column: invoice_date, by: year}], aggregates: [{function: count_distinct, column: customer_id}]}
- ask: 2024 beside 2025, by country
  sql: SELECT billing_country, sum(total) FILTER (WHERE invoice_date < '2025-01-01'), sum(total) FILTER (WHERE invoice_date >= '2025-01-01')
    FROM invoice WHERE invoice_date >= '2024-01-01' GROUP BY 1
  call: {table: invoice, where: [{column: invoice_date, op: ">=", value: "2024-01-01"}], group_by: [billing_country], aggregates: [
    {function: sum, column: total, as: earlier, where: [{column: invoice_date, op: "<", value: "2025-01-01"}]},
    {function: sum, column: total, as: later, where: [&recent {column: invoice_date, op: ">=", value: "2025-01-01"}]}]}
- ask: Which customers have bought nothing in 2025?
  sql: SELECT email FROM customer WHERE customer_id NOT IN (SELECT customer_id FROM invoice WHERE invoice_date >= '2025-01-01')
  call: {table: customer, columns: [email], where: [{none: {table: invoice, where: [*recent]}}]}
- ask: How many tracks have never sold?
  sql: SELECT count(*) FROM track WHERE track_id NOT IN (SELECT track_id FROM invoice_line)
  call: {table: track, aggregates: [{function: count}], where: [{none: {table: invoice_line}}]}
- ask: Who has bought jazz?
  sql: SELECT DISTINCT email FROM customer JOIN invoice USING (customer_id) JOIN invoice_line USING (invoice_id)
    JOIN track USING (track_id) JOIN genre g USING (genre_id) WHERE g.name = 'Jazz'
  call: {table: customer, columns: [email], where: [{some: {table: invoice, joins: [{table: invoice_line}, {table: track}, {table: genre}],
    where: [{column: genre.name, value: Jazz}]}}]}
- ask: What were the invoices with a video on them worth?
  sql: SELECT sum(total) FROM invoice WHERE invoice_id IN (SELECT invoice_id FROM invoice_line JOIN track USING (track_id) WHERE media_type_id = 3)
  call: {table: invoice, aggregates: [{function: sum, column: total}],
    where: [{some: {table: invoice_line, where: [{some: {table: track, where: [{column: media_type_id, value: 3}]}}]}}]}
- ask: How many artists have no album?
  sql: SELECT count(*) FROM artist WHERE artist_id NOT IN (SELECT artist_id FROM album)
  call: {table: artist, aggregates: [{function: count}], where: [{none: {table: album}}]}
- ask: Revenue by media type
  sql: SELECT m.name, sum(l.unit_price * quantity) FROM invoice_line l JOIN track USING (track_id) JOIN media_type m USING (media_type_id) GROUP BY 1
  call: {table: invoice_line, joins: [{table: track}, {table: media_type}], group_by: [media_type.name], aggregates: [*revenue]}
- ask: Average minutes of a track, by genre
  sql: SELECT g.name, avg(milliseconds / 60000.0) FROM track JOIN genre g USING (genre_id) GROUP BY 1
  call: {table: track, joins: [{table: genre}], group_by: [genre.name], aggregates: [{function: avg, of: {divide: [milliseconds, 60000]}}]}
- ask: How many hours is each playlist?
  sql: SELECT playlist_id, p.name, sum(milliseconds) / 3600000.0 FROM playlist p JOIN playlist_track USING (playlist_id) JOIN track USING (track_id) GROUP BY 1
  call: {table: playlist, joins: [{table: playlist_track}, {table: track}], group_by: [playlist.playlist_id, playlist.name],
    aggregates: [{function: sum, of: {divide: [milliseconds, 3600000]}}]}
- ask: What does each genre's catalogue cost?
  sql: SELECT g.name, count(*), sum(unit_price) FROM track JOIN genre g USING (genre_id) GROUP BY 1
  call: {table: track, joins: [{table: genre}], group_by: [genre.name], aggregates: [{function: count}, {function: sum, column: unit_price}]}
- ask: Albums with over 25 tracks
  sql: SELECT title, count(*) FROM track JOIN album USING (album_id) GROUP BY 1 HAVING count(*) > 25
  call: {table: track, joins: [{table: album}], group_by: [title], aggregates: [{function: count}], having: [{column: count, op: ">", value: 25}]}
- ask: What is on invoice 98?
  sql: SELECT name, l.unit_price, quantity FROM invoice_line l JOIN track USING (track_id) WHERE invoice_id = 98
  call: {table: invoice_line, joins: [{table: track}], columns: [name, invoice_line.unit_price, quantity], where: [{column: invoice_id, value: 98}]}
- ask: Frank Harris's three latest invoices
  sql: SELECT invoice_id, total FROM invoice JOIN customer USING (customer_id) WHERE last_name = 'Harris' ORDER BY invoice_date DESC LIMIT 3
  call: {table: invoice, joins: [{table: customer}], columns: [invoice_id, total], where: [{column: last_name, value: Harris}],
    order_by: [{column: invoice_date, direction: desc}], limit: 3}
- ask: Who looks after the customers with a Gmail address?
  sql: SELECT c.email, e.first_name FROM customer c JOIN employee e ON employee_id = support_rep_id WHERE c.email ILIKE '%gmail%'
  call: {table: customer, joins: [{table: employee}], columns: [customer.email, employee.first_name], where: [{column: customer.email, op: contains, value: gmail}]}
- ask: Customers in Brazil, or with a company
  sql: SELECT email FROM customer WHERE country = 'Brazil' OR company IS NOT NULL
  call: {table: customer, columns: [email], where: [{any: [{column: country, value: Brazil}, {column: company, op: not_null}]}]}
- ask: Each customer's latest invoice
  sql: SELECT DISTINCT ON (customer_id) customer_id, invoice_id, total FROM invoice ORDER BY customer_id, invoice_date DESC
  call: {table: invoice, columns: [customer_id, invoice_id, total], order_by: [{column: invoice_date, direction: desc}], top: {n: 1, per: [customer_id]}}
- ask: The best customer in each country
  sql: SELECT DISTINCT ON (country) country, customer_id, sum(total) FROM invoice JOIN customer USING (customer_id) GROUP BY 1, 2 ORDER BY 1, 3 DESC, 2
  call: {table: invoice, joins: [{table: customer}], group_by: [country, customer.customer_id], aggregates: [{function: sum, column: total}],
    order_by: [{column: sum_total, direction: desc}], top: {n: 1, per: [country]}}
- ask: What would 8.25% tax on US sales be, by state?
  sql: SELECT billing_state, sum(total * 0.0825) FROM invoice WHERE billing_country = 'USA' GROUP BY 1
  call: {table: invoice, where: [{column: billing_country, value: USA}], group_by: [billing_state], aggregates: [{function: sum, of: {multiply: [total, 0.0825]}}]}
- ask: How much did we give away below list price?
  sql: SELECT sum((t.unit_price - l.unit_price) * quantity) FROM invoice_line l JOIN track t USING (track_id)
  call: {table: invoice_line, joins: [{table: track}], aggregates: [{function: sum, of: {multiply: [{subtract: [track.unit_price, invoice_line.unit_price]}, quantity]}}]}
- ask: The smallest and largest invoice of each year
  sql: SELECT to_char(invoice_date, 'YYYY'), min(total), max(total) FROM invoice GROUP BY 1
  call: {table: invoice, group_by: [{column: invoice_date, by: year}], aggregates: [{function: min, column: total}, {function: max, column: total}]}
- ask: What did we bill on 1 February 2021?
  sql: SELECT invoice_id, total FROM invoice WHERE invoice_date = '2021-02-01'
  call: {table: invoice, columns: [invoice_id, total], where: [{column: invoice_date, value: "2021-02-01"}]}
- ask: How many people did we hire each year?
  sql: SELECT to_char(hire_date, 'YYYY'), count(*) FROM employee GROUP BY 1
  call: {table: employee, group_by: [{column: hire_date, by: year}], aggregates: [{function: count}]}
- ask: Customers who have bought from over ten genres
  sql: SELECT customer_id, count(DISTINCT genre_id) FROM invoice JOIN invoice_line USING (invoice_id) JOIN track USING (track_id) GROUP BY 1 HAVING count(DISTINCT genre_id) > 10
  call: {table: invoice, joins: [{table: invoice_line}, {table: track}], group_by: [customer_id],
    aggregates: [{function: count_distinct, column: genre_id, as: genres}], having: [{column: genres, op: ">", value: 10}]}
# These two have no single call. The model gets the totals, and takes the last step itself.
- ask: Each country's share of revenue
  sql: SELECT billing_country, sum(total) / (SELECT sum(total) FROM invoice) FROM invoice GROUP BY 1
- ask: Invoices above the average
  sql: SELECT invoice_id FROM invoice WHERE total > (SELECT avg(total) FROM invoice)
