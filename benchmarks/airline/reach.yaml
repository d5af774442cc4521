# An airline's booking API, with the facts that its policy needs. The rules are in policies/airline.json.
agent:
  id: bot
  acts_for: [group:support]
probes:
  - id: airline
    type: http
    base_url: ${AIRLINE_URL}
    allow: [group:support]
    approvers: [group:supervisors]
    exposure: open
    rate_limit: 1000/s
    user_rate_limit: 1000/s
    cache_ttl: 0
    actions:
      - name: get_user_details
        path: /get_user_details
        parameters:
          properties: {user_id: &text {type: string}}
          required: [user_id]
      - name: get_reservation_details
        path: /get_reservation_details
        parameters:
          properties: {reservation_id: *text}
          required: [reservation_id]
      - name: list_all_airports
        path: /list_all_airports
      - name: search_direct_flight
        path: /search_direct_flight
        parameters: &search
          properties: {origin: *text, destination: *text, date: *text}
          required: [origin, destination, date]
      - name: search_onestop_flight
        path: /search_onestop_flight
        parameters: *search
      - name: calculate
        path: /calculate
        computed: [expression]
        parameters:
          properties: {expression: *text}
          required: [expression]

      - name: book_reservation
        method: POST
        path: /book_reservation
        auth_level: 1
        computed: [payment_methods.amount, total_baggages, nonfree_baggages]
        facts:
          customer: {action: get_user_details, params: {user_id: params.user_id}}
        parameters:
          properties:
            user_id: *text
            origin: *text
            destination: *text
            flight_type: {type: string, enum: [one_way, round_trip]}
            cabin: &cabin {type: string, enum: [basic_economy, economy, business]}
            flights: &flights
              type: array
              items:
                type: object
                properties: {flight_number: *text, date: *text}
                required: [flight_number, date]
            passengers: &passengers
              type: array
              items:
                type: object
                properties: {first_name: *text, last_name: *text, dob: *text}
                required: [first_name, last_name, dob]
            payment_methods:
              type: array
              items:
                type: object
                properties: {payment_id: *text, amount: {type: number}}
                required: [payment_id, amount]
            total_baggages: &count {type: integer, minimum: 0}
            nonfree_baggages: *count
            insurance: {type: string, enum: ["yes", "no"]}
          required: [user_id, origin, destination, flight_type, cabin, flights, passengers, payment_methods,
                     total_baggages, nonfree_baggages, insurance]
      - name: cancel_reservation
        method: POST
        path: /cancel_reservation
        auth_level: 1
        facts:
          booking: &booking {action: get_reservation_details, params: {reservation_id: params.reservation_id}}
        parameters:
          properties: {reservation_id: *text}
          required: [reservation_id]
      - name: update_reservation_flights
        method: POST
        path: /update_reservation_flights
        auth_level: 1
        facts: &booking_and_customer
          booking: *booking
          customer: {action: get_user_details, params: {user_id: facts.booking.user_id}}
        parameters:
          properties: {reservation_id: *text, cabin: *cabin, flights: *flights, payment_id: *text}
          required: [reservation_id, cabin, flights, payment_id]
      - name: update_reservation_baggages
        method: POST
        path: /update_reservation_baggages
        auth_level: 1
        computed: [total_baggages, nonfree_baggages]
        facts: *booking_and_customer
        parameters:
          properties: {reservation_id: *text, total_baggages: *count, nonfree_baggages: *count, payment_id: *text}
          required: [reservation_id, total_baggages, nonfree_baggages, payment_id]
      - name: update_reservation_passengers
        method: POST
        path: /update_reservation_passengers
        auth_level: 1
        facts: {booking: *booking}
        parameters:
          properties: {reservation_id: *text, passengers: *passengers}
          required: [reservation_id, passengers]
      - name: send_certificate
        method: POST
        path: /send_certificate
        auth_level: 1
        computed: [amount]
        parameters:
          properties: {user_id: *text, amount: {type: number}}
          required: [user_id, amount]
