# Alerts for evald. They serve any config, as the daemon exports the limits under `alerts:`.
# docs/runbook.md says what to do about each, and docs/reference/alerts.md how they work.
#
# Every alert is reduced to its monitor, so replicas raise it once, and a pod's new address changes
# nothing. Most alerts also outlast their cause by ten minutes, as one missing sample would otherwise
# resolve them and raise them again.
#
# The annotations that end in `_url` are empty unless evald's config has an `external_url`.
groups:
  # The daemon decides where an incident begins and ends. While none answers, its last word stands.
  - name: evald-incidents
    rules:
      # The addresses that each monitor gave last. They outlast the daemon, for EvaldDown.
      - record: evald:links_seen_at
        expr: timestamp(evald_links)
      - record: evald:links
        expr: topk by (monitor) (1, last_over_time(evald:links_seen_at[1d]))
      # Replicas number their incidents separately, so a number goes with its own target's address.
      - record: evald:incident_link
        expr: |
          topk by (monitor, kind, state) (1,
            last_over_time(evald_incident_number[10m])
            * on (monitor, job, instance) group_left (page)
            sgn(topk by (monitor, job, instance) (1, last_over_time(evald:links_seen_at[10m])))
          )

      # What evald meets while it reads an old backlog is history, and wakes nobody.
      # A monitor's incidents end when it is removed from the config.
      - record: evald:cost_spike
        expr: |
          max by (monitor) (
            evald_cost_spike
            unless timestamp(evald_clock_timestamp_seconds) - evald_clock_timestamp_seconds > 6 * 3600
          )
          or 0 * evald:removed_monitor
      - record: evald:cost_rise
        expr: |
          max by (monitor) (
            evald_cost_rise
            unless timestamp(evald_clock_timestamp_seconds) - evald_clock_timestamp_seconds > 6 * 3600
          )
          or 0 * evald:removed_monitor
      - record: evald:decision_shift
        expr: |
          max by (monitor) (
            evald_decision_shift
            unless timestamp(evald_clock_timestamp_seconds) - evald_clock_timestamp_seconds > 6 * 3600
          )
          or 0 * evald:removed_monitor
      - record: evald:slice_shift
        expr: |
          max by (monitor) (
            evald_slice_shift
            unless timestamp(evald_clock_timestamp_seconds) - evald_clock_timestamp_seconds > 6 * 3600
          )
          or 0 * evald:removed_monitor
      - record: evald:slice_change
        expr: |
          max by (monitor) (
            evald_slice_change
            unless timestamp(evald_clock_timestamp_seconds) - evald_clock_timestamp_seconds > 6 * 3600
          )
          or 0 * evald:removed_monitor
      - record: evald:input_change
        expr: |
          max by (monitor) (
            evald_input_change
            unless timestamp(evald_clock_timestamp_seconds) - evald_clock_timestamp_seconds > 6 * 3600
          )
          or 0 * evald:removed_monitor
      - record: evald:slice_errors
        expr: |
          max by (monitor) (
            evald_slice_errors
            unless timestamp(evald_clock_timestamp_seconds) - evald_clock_timestamp_seconds > 6 * 3600
          )
          or 0 * evald:removed_monitor

      - alert: EvaldCostSpike
        expr: |
          max by (monitor) (
            max_over_time(evald:cost_spike[10m]) or last_over_time(evald:cost_spike[6h])
          ) == 1
          unless on (monitor) last_over_time(evald_labels_one_sided[10m]) == 1
          unless on (monitor) last_over_time(evald_ids_reused[10m]) == 1
        labels:
          severity: page
        annotations:
          summary: "{{ $labels.monitor }}: costly errors have risen sharply"
          description: >-
            The rise is beyond chance.
            {{- range printf "max by (class) (last_over_time(evald_affected_class{monitor=%q,kind='cost_spike'}[10m]))" $labels.monitor | query }}
            It affects the label {{ .Labels.class }}.
            {{- end }}
            {{- range printf "topk(1, last_over_time(evald_incident_onset_timestamp_seconds{monitor=%q,kind='cost_spike'}[10m]))" $labels.monitor | query }}
            It began about {{ .Value | humanizeTimestamp }}.
            {{- end }}
            {{- range printf "topk(1, last_over_time(evald_incident_excess_cost{monitor=%q,kind='cost_spike'}[10m]))" $labels.monitor | query }}
            It is estimated to have cost {{ .Value | printf "%.0f" }} more than usual, allowing for labels that are still out.
            {{- end }}
            {{- range printf "topk(1, last_over_time(evald_cost_spike_rise{monitor=%q}[10m]))" $labels.monitor | query }}
            It adds {{ .Value | printf "%.3g" }} to the cost of an event
            {{- if ne .Labels.version "*" }} in version {{ .Labels.version }}{{ end }}
            {{- if ne .Labels.actual "*" }}, mostly where {{ .Labels.actual }} is decided as {{ .Labels.predicted }}{{ end }}.
            {{- end }}
            {{- range printf "sort_desc(max by (dimension, value) (evald_cost_spike_slice{monitor=%q}))" $labels.monitor | query }}
            {{ .Value | humanizePercentage }} of the costly pairs have {{ .Labels.dimension }} {{ .Labels.value }}.
            {{- end }}
          runbook: docs/runbook.md#evaldcostspike
          runbook_url: '{{ range printf "evald:links{monitor=%q}" $labels.monitor | query }}{{ .Labels.runbook }}#evaldcostspike{{ end }}'
          page_url: &page_url '{{ range printf "evald:links{monitor=%q}" $labels.monitor | query }}{{ .Labels.page }}{{ end }}'
          incident_url: >-
            {{ range printf "evald:incident_link{monitor=%q,kind='cost_spike',state='open'}" $labels.monitor | query -}}
            {{ .Labels.page }}&incident={{ .Value | printf "%.0f" }}{{ end }}

      - alert: EvaldCostRising
        expr: |
          max by (monitor) (
            max_over_time(evald:cost_rise[10m]) or last_over_time(evald:cost_rise[6h])
          ) == 1
          unless on (monitor) last_over_time(evald_labels_one_sided[10m]) == 1
          unless on (monitor) last_over_time(evald_ids_reused[10m]) == 1
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.monitor }}: cost has been above the usual for half a day or more"
          description: >-
            The rise is mild or slow.
            {{- range printf "max by (class) (last_over_time(evald_affected_class{monitor=%q,kind='cost_rise'}[10m]))" $labels.monitor | query }}
            It affects the label {{ .Labels.class }}.
            {{- end }}
            {{- range printf "topk(1, last_over_time(evald_incident_onset_timestamp_seconds{monitor=%q,kind='cost_rise'}[10m]))" $labels.monitor | query }}
            It began about {{ .Value | humanizeTimestamp }}.
            {{- end }}
            {{- range printf "topk(1, last_over_time(evald_incident_excess_cost{monitor=%q,kind='cost_rise'}[10m]))" $labels.monitor | query }}
            It is estimated to have cost {{ .Value | printf "%.0f" }} more than usual, allowing for labels that are still out.
            {{- end }}
            {{- range printf "topk(1, last_over_time(evald_cost_spike_rise{monitor=%q}[10m]))" $labels.monitor | query }}
            It adds {{ .Value | printf "%.3g" }} to the cost of an event
            {{- if ne .Labels.version "*" }} in version {{ .Labels.version }}{{ end }}
            {{- if ne .Labels.actual "*" }}, mostly where {{ .Labels.actual }} is decided as {{ .Labels.predicted }}{{ end }}.
            {{- end }}
            {{- range printf "sort_desc(max by (dimension, value) (evald_cost_spike_slice{monitor=%q}))" $labels.monitor | query }}
            {{ .Value | humanizePercentage }} of the costly pairs have {{ .Labels.dimension }} {{ .Labels.value }}.
            {{- end }}
          runbook: docs/runbook.md#evaldcostrising
          runbook_url: '{{ range printf "evald:links{monitor=%q}" $labels.monitor | query }}{{ .Labels.runbook }}#evaldcostrising{{ end }}'
          page_url: *page_url
          incident_url: >-
            {{ range printf "evald:incident_link{monitor=%q,kind='cost_rise',state='open'}" $labels.monitor | query -}}
            {{ .Labels.page }}&incident={{ .Value | printf "%.0f" }}{{ end }}

      - alert: EvaldDecisionsShifted
        expr: |
          max by (monitor) (
            max_over_time(evald:decision_shift[10m]) or last_over_time(evald:decision_shift[6h])
          ) == 1
        labels:
          severity: page
        annotations:
          summary: "{{ $labels.monitor }}: the model has begun to decide quite differently"
          description: >-
            No label is needed to see it.
            {{- range printf "max by (class) (last_over_time(evald_affected_class{monitor=%q,kind='decision_shift'}[10m]))" $labels.monitor | query }}
            It affects the label {{ .Labels.class }}.
            {{- end }}
            {{- range printf "topk(1, last_over_time(evald_shifted_decision{monitor=%q}[10m]))" $labels.monitor | query }}
            In {{ if eq .Labels.version "*" }}the served traffic{{ else }}version {{ .Labels.version }}{{ end }},
            {{- if eq .Labels.predicted "*" }} every score is the same.
            {{- else }} the share of the decision {{ .Labels.predicted }} is severalfold off its usual.{{ end }}
            {{- end }}
            {{- range printf "max by (dimension, value) (evald_shifted_slice{monitor=%q})" $labels.monitor | query }}
            The shift lies where {{ .Labels.dimension }} is {{ .Labels.value }}.
            {{- end }}
            {{- range printf "topk(1, last_over_time(evald_incident_onset_timestamp_seconds{monitor=%q,kind='decision_shift'}[10m]))" $labels.monitor | query }}
            It began about {{ .Value | humanizeTimestamp }}.
            {{- end }}
          runbook: docs/runbook.md#evalddecisionsshifted
          runbook_url: '{{ range printf "evald:links{monitor=%q}" $labels.monitor | query }}{{ .Labels.runbook }}#evalddecisionsshifted{{ end }}'
          page_url: *page_url
          incident_url: >-
            {{ range printf "evald:incident_link{monitor=%q,kind='decision_shift',state='open'}" $labels.monitor | query -}}
            {{ .Labels.page }}&incident={{ .Value | printf "%.0f" }}{{ end }}

      - alert: EvaldSliceShifted
        expr: |
          max by (monitor) (
            max_over_time(evald:slice_shift[10m]) or last_over_time(evald:slice_shift[6h])
          ) == 1
        labels:
          severity: page
        annotations:
          summary: "{{ $labels.monitor }}: the model has begun to decide quite differently in a slice"
          description: >-
            No label is needed to see it.
            {{- range printf "max by (class) (last_over_time(evald_affected_class{monitor=%q,kind='slice_shift'}[10m]))" $labels.monitor | query }}
            It affects the label {{ .Labels.class }}.
            {{- end }}
            {{- range printf "sort_desc(max by (dimension, value, moved, actual, predicted) (evald_slice_incident_ratio{monitor=%q,kind='slice_shift'}))" $labels.monitor | query }}
            Where {{ .Labels.dimension }} is {{ .Labels.value }},
            the decision is {{ .Labels.predicted }} {{ .Value | printf "%.3g" }} times as often as usual.
            {{- if ne .Labels.moved "alone" }} Other values have moved too, so the cause may be wider.{{ end }}
            {{- end }}
            {{- range printf "topk(1, last_over_time(evald_incident_onset_timestamp_seconds{monitor=%q,kind='slice_shift'}[10m]))" $labels.monitor | query }}
            It began about {{ .Value | humanizeTimestamp }}.
            {{- end }}
          runbook: docs/runbook.md#evaldsliceshifted
          runbook_url: '{{ range printf "evald:links{monitor=%q}" $labels.monitor | query }}{{ .Labels.runbook }}#evaldsliceshifted{{ end }}'
          page_url: *page_url
          incident_url: >-
            {{ range printf "evald:incident_link{monitor=%q,kind='slice_shift',state='open'}" $labels.monitor | query -}}
            {{ .Labels.page }}&incident={{ .Value | printf "%.0f" }}{{ end }}

      - alert: EvaldSliceChanged
        expr: |
          max by (monitor) (
            max_over_time(evald:slice_change[10m]) or last_over_time(evald:slice_change[6h])
          ) == 1
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.monitor }}: the decisions in a slice have left their usual range"
          description: >-
            The evidence is too weak to page.
            {{- range printf "max by (class) (last_over_time(evald_affected_class{monitor=%q,kind='slice_change'}[10m]))" $labels.monitor | query }}
            It affects the label {{ .Labels.class }}.
            {{- end }}
            {{- range printf "sort_desc(max by (dimension, value, moved, actual, predicted) (evald_slice_incident_ratio{monitor=%q,kind='slice_change'}))" $labels.monitor | query }}
            Where {{ .Labels.dimension }} is {{ .Labels.value }},
            the decision is {{ .Labels.predicted }} {{ .Value | printf "%.3g" }} times as often as usual.
            {{- if ne .Labels.moved "alone" }} Other values have moved too, so the cause may be wider.{{ end }}
            {{- end }}
            {{- range printf "topk(1, last_over_time(evald_incident_onset_timestamp_seconds{monitor=%q,kind='slice_change'}[10m]))" $labels.monitor | query }}
            It began about {{ .Value | humanizeTimestamp }}.
            {{- end }}
          runbook: docs/runbook.md#evaldslicechanged
          runbook_url: '{{ range printf "evald:links{monitor=%q}" $labels.monitor | query }}{{ .Labels.runbook }}#evaldslicechanged{{ end }}'
          page_url: *page_url
          incident_url: >-
            {{ range printf "evald:incident_link{monitor=%q,kind='slice_change',state='open'}" $labels.monitor | query -}}
            {{ .Labels.page }}&incident={{ .Value | printf "%.0f" }}{{ end }}

      - alert: EvaldSliceErrors
        expr: |
          max by (monitor) (
            max_over_time(evald:slice_errors[10m]) or last_over_time(evald:slice_errors[6h])
          ) == 1
          unless on (monitor) last_over_time(evald_labels_one_sided[10m]) == 1
          unless on (monitor) last_over_time(evald_ids_reused[10m]) == 1
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.monitor }}: a slice has several times its usual errors"
          description: >-
            The total may hide it.
            {{- range printf "max by (class) (last_over_time(evald_affected_class{monitor=%q,kind='slice_errors'}[10m]))" $labels.monitor | query }}
            It affects the label {{ .Labels.class }}.
            {{- end }}
            {{- range printf "sort_desc(max by (dimension, value, moved, actual, predicted) (evald_slice_incident_ratio{monitor=%q,kind='slice_errors'}))" $labels.monitor | query }}
            Where {{ .Labels.dimension }} is {{ .Labels.value }},
            {{ .Labels.actual }} is decided as {{ .Labels.predicted }} {{ .Value | printf "%.3g" }} times as often as usual.
            {{- if ne .Labels.moved "alone" }} Other values have moved too, so the cause may be wider.{{ end }}
            {{- end }}
            {{- range printf "topk(1, last_over_time(evald_incident_onset_timestamp_seconds{monitor=%q,kind='slice_errors'}[10m]))" $labels.monitor | query }}
            It began about {{ .Value | humanizeTimestamp }}.
            {{- end }}
          runbook: docs/runbook.md#evaldsliceerrors
          runbook_url: '{{ range printf "evald:links{monitor=%q}" $labels.monitor | query }}{{ .Labels.runbook }}#evaldsliceerrors{{ end }}'
          page_url: *page_url
          incident_url: >-
            {{ range printf "evald:incident_link{monitor=%q,kind='slice_errors',state='open'}" $labels.monitor | query -}}
            {{ .Labels.page }}&incident={{ .Value | printf "%.0f" }}{{ end }}

      - alert: EvaldInputChanged
        expr: |
          max by (monitor) (
            max_over_time(evald:input_change[10m]) or last_over_time(evald:input_change[6h])
          ) == 1
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.monitor }}: an input of the model has changed"
          description: >-
            No label is needed to see it.
            {{- range printf "topk(5, max by (feature, change) (evald_feature_changed{monitor=%q}))" $labels.monitor | query }}
            Changed: {{ .Labels.feature }} ({{ .Labels.change | reReplaceAll "_" " " }}).
            {{- end }}
            {{- range printf "max by (field, value) (evald_incident_segment{monitor=%q,kind='input_change'})" $labels.monitor | query }}
            It lies where {{ .Labels.field }} is {{ .Labels.value }}.
            {{- end }}
            {{- range printf "max(evald_input_change_effect{monitor=%q})" $labels.monitor | query }}
            At least {{ .Value | humanizePercentage }} of all decisions differ from the usual.
            {{- end }}
            {{- range printf "topk(1, last_over_time(evald_incident_onset_timestamp_seconds{monitor=%q,kind='input_change'}[10m]))" $labels.monitor | query }}
            It began about {{ .Value | humanizeTimestamp }}.
            {{- end }}
          runbook: docs/runbook.md#evaldinputchanged
          runbook_url: '{{ range printf "evald:links{monitor=%q}" $labels.monitor | query }}{{ .Labels.runbook }}#evaldinputchanged{{ end }}'
          page_url: *page_url
          incident_url: >-
            {{ range printf "evald:incident_link{monitor=%q,kind='input_change',state='open'}" $labels.monitor | query -}}
            {{ .Labels.page }}&incident={{ .Value | printf "%.0f" }}{{ end }}

      - alert: EvaldIncidentAccepted
        expr: |
          max by (monitor, kind) (last_over_time((
            evald_incident_accepted
            unless on (monitor) timestamp(evald_clock_timestamp_seconds) - evald_clock_timestamp_seconds > 6 * 3600
          )[10m:1m]))
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.monitor }}: an incident ({{ $labels.kind }}) was never fixed, and is now the new normal"
          description: >-
            Its alert has ended, and will not come back unless things get worse.
            {{- range printf "max by (class) (last_over_time(evald_affected_class{monitor=%q,kind='incident_accepted'}[10m]))" $labels.monitor | query }}
            It affects the label {{ .Labels.class }}.
            {{- end }}
            {{- range printf "topk(1, last_over_time(evald_accepted_daily_cost{monitor=%q,kind=%q}[10m]))" $labels.monitor $labels.kind | query }}
            It costs {{ if ge .Value 100.0 }}{{ .Value | printf "%.0f" }}{{ else }}{{ .Value | printf "%.3g" }}{{ end }} a day more than before.
            {{- end }}
          runbook: docs/runbook.md#evaldincidentaccepted
          runbook_url: '{{ range printf "evald:links{monitor=%q}" $labels.monitor | query }}{{ .Labels.runbook }}#evaldincidentaccepted{{ end }}'
          page_url: *page_url
          incident_url: >-
            {{ range printf "evald:incident_link{monitor=%q,kind=%q,state='accepted'}" $labels.monitor $labels.kind | query -}}
            {{ .Labels.page }}&incident={{ .Value | printf "%.0f" }}{{ end }}

  - name: evald-quality
    rules:
      # The daemon says in evald_status what can be trusted. A series with no version is that of all
      # served versions together.
      - record: evald:biased_feed
        expr: max by (monitor) (evald_status{reason="biased_feed"})

      # The long window of each monitor, while its labels are still coming and it has an estimate.
      - record: evald:estimated_window
        expr: |
          max by (monitor, window) (evald_status{version="", status="estimated"})
          and on (monitor, window) evald_alert_window{role="long"}
          unless on (monitor) evald:biased_feed

      # The served versions that have an estimate in the long window.
      - record: evald:estimated_version
        expr: |
          max by (monitor, version, window) (sum without (predicted) (evald_predictions) >= 100)
          and on (monitor, version, window) evald_status{status="estimated"}
          and on (monitor, window) evald_alert_window{role="long"}
          unless on (monitor) evald:biased_feed
          unless on (monitor, version) evald_version_shadow == 1

      # The long window of each monitor whose pairs can be trusted. A count window that a new
      # version has yet to fill says nothing against the others. With a default label the pairs are
      # settled, so they are checked beside their estimate.
      - record: evald:judged_window
        expr: |
          max by (monitor, window) (
            evald_alert_window{role="long"}
            and ignoring (role) (evald_window_observed_ratio >= 0.5 or evald_window_capacity)
            and ignoring (role) evald_paid_pairs >= 100
          )
          unless on (monitor) evald:biased_feed
          unless on (monitor, window) evald_status{reason="labels_pending"}

      # The served versions in that window.
      - record: evald:judged_version
        expr: |
          max by (monitor, version, window) (evald_pairs >= 100)
          and on (monitor, window) evald:judged_window
          unless on (monitor, version) evald_version_shadow == 1

      # The effective number of pairs of each true class, in those versions.
      - record: evald:class_pairs
        expr: |
          max by (monitor, version, window, class) (label_replace(
            sum without (predicted) (evald_confusion and on (monitor, version, window) evald:judged_version)
            * ignoring (actual) group_left ()
            (evald_effective_pairs / sum without (actual, predicted) (evald_confusion)),
            "class", "$1", "actual", "(.*)"
          ))

      # For each label of a multi-label monitor, the same for the rarer of its two classes.
      - record: evald:label_pairs
        expr: |
          max by (monitor, version, window, class) (
            min without (actual) (sum without (predicted) (evald_class_confusion))
            * evald_class_effective_pairs / sum without (actual, predicted) (evald_class_confusion)
          )
          and on (monitor, version, window) evald:judged_version

      - alert: EvaldCostOverBudget
        expr: |
          last_over_time((
            max by (monitor) (
              evald_paid_expected_cost
              and evald_paid_expected_cost - 3 * evald_paid_expected_cost_stderr
                > ignoring (window) group_left evald_cost_budget
              and on (monitor, window) evald:judged_window
              or evald_paid_estimated_cost
              and evald_paid_estimated_cost_low > ignoring (window) group_left evald_cost_budget
              and on (monitor, window) evald:estimated_window
            )
            and on (monitor) (
              (
                evald_paid_estimated_cost
                and on (monitor, window) evald_status{version="", status="estimated"}
                or evald_paid_expected_cost
              ) > ignoring (window) group_left evald_cost_budget
              and on (monitor, window) evald_alert_window{role="short"}
            )
          )[10m:1m])
        for: 15m
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.monitor }}: cost is over budget"
          description: An event costs {{ $value | printf "%.3g" }} over the long window.
          runbook: docs/runbook.md#evaldcostoverbudget
          runbook_url: '{{ range printf "evald:links{monitor=%q}" $labels.monitor | query }}{{ .Labels.runbook }}#evaldcostoverbudget{{ end }}'
          page_url: *page_url

      - alert: EvaldWorseThanConstant
        expr: |
          last_over_time((
            max by (monitor) (
              evald_paid_expected_cost - evald_paid_baseline_cost > 3 * evald_paid_expected_cost_stderr
              and on (monitor, window) evald:judged_window
              or evald_paid_estimated_cost - evald_paid_estimated_baseline_cost
              and evald_paid_estimated_cost_low > evald_paid_estimated_baseline_cost
              and on (monitor, window) evald:estimated_window
            )
          )[10m:1m])
        for: 15m
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.monitor }}: the model costs more than having none"
          description: One decision for all would save {{ $value | printf "%.3g" }} an event.
          runbook: docs/runbook.md#evaldworsethanconstant
          runbook_url: '{{ range printf "evald:links{monitor=%q}" $labels.monitor | query }}{{ .Labels.runbook }}#evaldworsethanconstant{{ end }}'
          page_url: *page_url

      - alert: EvaldAucBelowFloor
        # DeLong's error is itself too uncertain on fewer than 30 pairs of the class, or of the rest.
        expr: |
          last_over_time((
            max by (monitor, version, class) (
              evald_roc_auc
              and evald_roc_auc + evald_roc_auc_error_bound + 3 * evald_roc_auc_stderr
                < ignoring (version, window, class) group_left evald_roc_auc_floor
              and on (monitor, version, window, class) (
                (evald:class_pairs >= 30)
                - ignoring (class) group_left sum without (class) (evald:class_pairs) <= -30
                or evald:label_pairs >= 30
              )
              or evald_estimated_roc_auc
              and evald_estimated_roc_auc + 0.01 + 3 * evald_roc_auc_stderr
                < ignoring (version, window, class) group_left evald_roc_auc_floor
              and on (monitor, version, window) evald:estimated_version
              unless on (monitor, version, window) (sum without (predicted) (evald_confusion) < 30)
              unless on (monitor, version, window, class) (sum without (predicted) (evald_class_confusion) < 30)
            )
          )[10m:1m])
        for: 15m
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.monitor }}: AUC is under its floor"
          description: It is {{ $value | printf "%.3f" }} for {{ $labels.class }} in version {{ $labels.version }}.
          runbook: docs/runbook.md#evaldaucbelowfloor
          runbook_url: '{{ range printf "evald:links{monitor=%q}" $labels.monitor | query }}{{ .Labels.runbook }}#evaldaucbelowfloor{{ end }}'
          page_url: *page_url

      - alert: EvaldPrecisionBelowFloor
        expr: |
          last_over_time((
            max by (monitor, version, class) (
              evald_precision
              and evald_precision + 3 * evald_precision_stderr
                < ignoring (version, window) group_left evald_precision_floor
              and on (monitor, version, window) evald:judged_version
              or evald_estimated_precision
              and evald_estimated_precision + 3 * evald_estimated_precision_stderr
                < ignoring (version, window) group_left evald_precision_floor
              and on (monitor, version, window) evald:estimated_version
            )
          )[10m:1m])
        for: 15m
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.monitor }}: precision is under its floor"
          description: It is {{ $value | printf "%.3f" }} for {{ $labels.class }} in version {{ $labels.version }}.
          runbook: docs/runbook.md#evaldprecisionbelowfloor
          runbook_url: '{{ range printf "evald:links{monitor=%q}" $labels.monitor | query }}{{ .Labels.runbook }}#evaldprecisionbelowfloor{{ end }}'
          page_url: *page_url

      - alert: EvaldRecallBelowFloor
        expr: |
          last_over_time((
            max by (monitor, version, class) (
              evald_recall
              and evald_recall + 3 * evald_recall_stderr
                < ignoring (version, window) group_left evald_recall_floor
              and on (monitor, version, window) evald:judged_version
              or evald_estimated_recall
              and evald_estimated_recall + 3 * evald_estimated_recall_stderr
                < ignoring (version, window) group_left evald_recall_floor
              and on (monitor, version, window) evald:estimated_version
            )
          )[10m:1m])
        for: 15m
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.monitor }}: recall is under its floor"
          description: It is {{ $value | printf "%.3f" }} for {{ $labels.class }} in version {{ $labels.version }}.
          runbook: docs/runbook.md#evaldrecallbelowfloor
          runbook_url: '{{ range printf "evald:links{monitor=%q}" $labels.monitor | query }}{{ .Labels.runbook }}#evaldrecallbelowfloor{{ end }}'
          page_url: *page_url

      - alert: EvaldPredictedCostGap
        expr: |
          last_over_time((
            max by (monitor, version) (
              evald_pairs_realised_cost - evald_pairs_predicted_cost
              and abs(evald_pairs_realised_cost - evald_pairs_predicted_cost) - 3 * evald_pairs_cost_gap_stderr
                > abs(evald_pairs_realised_cost) * ignoring (version, window) group_left evald_cost_gap_ratio_limit
              and on (monitor, version, window) evald:judged_version
              or evald_estimated_cost - evald_predicted_cost
              and abs(evald_estimated_cost - evald_predicted_cost)
                - (evald_estimated_cost_high - evald_estimated_cost)
                > abs(evald_estimated_cost) * ignoring (version, window) group_left evald_cost_gap_ratio_limit
              and on (monitor, version, window) evald:estimated_version
            )
          )[10m:1m])
        for: 15m
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.monitor }}: predicted and realised cost have parted"
          description: Realised less predicted is {{ $value | printf "%.3g" }} an event in version {{ $labels.version }}.
          runbook: docs/runbook.md#evaldpredictedcostgap
          runbook_url: '{{ range printf "evald:links{monitor=%q}" $labels.monitor | query }}{{ .Labels.runbook }}#evaldpredictedcostgap{{ end }}'
          page_url: *page_url

      - alert: EvaldDrift
        # Fewer errors need nobody's time, and a change in the errors of a biased feed means nothing.
        expr: |
          last_over_time((
            max by (monitor, signal, direction) (
              label_replace(evald_drift{signal="score"} == -1, "direction", "down", "", "")
              or label_replace(evald_drift == 1, "direction", "up", "", "")
            )
            unless on (monitor, signal) label_replace(
              evald_labels_one_sided == 1 or evald_decision_unlabelled == 1 or evald_label_loss == 1,
              "signal", "error_rate", "", ""
            )
          )[10m:1m])
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.monitor }}: the mean {{ $labels.signal }} has drifted {{ $labels.direction }}"
          description: >-
            {{- range printf "max by (class) (last_over_time(evald_affected_class{monitor=%q,kind='drift'}[10m]))" $labels.monitor | query }}
            It affects the label {{ .Labels.class }}.
            {{- end }}
          runbook: docs/runbook.md#evalddrift
          runbook_url: '{{ range printf "evald:links{monitor=%q}" $labels.monitor | query }}{{ .Labels.runbook }}#evalddrift{{ end }}'
          page_url: *page_url

      - alert: EvaldScoresDrifted
        expr: max by (monitor, version) (max_over_time(evald_score_drift[10m])) == 1
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.monitor }}: the scores of version {{ $labels.version }} have left their usual spread"
          description: >-
            {{- range printf "max by (class) (last_over_time(evald_affected_class{monitor=%q,kind='score_drift'}[10m]))" $labels.monitor | query }}
            It affects the label {{ .Labels.class }}.
            {{- end }}
          runbook: docs/runbook.md#evaldscoresdrifted
          runbook_url: '{{ range printf "evald:links{monitor=%q}" $labels.monitor | query }}{{ .Labels.runbook }}#evaldscoresdrifted{{ end }}'
          page_url: *page_url

  - name: evald-feed
    rules:
      # Every monitor exports its lag limit, and every daemon the size of its state, so these rules
      # need no job name.
      - record: evald:monitor_seen_at
        expr: timestamp(evald_lag_limit_seconds)
      - record: evald:daemon_seen_at
        expr: timestamp(evald_state_bytes)

      # Each monitor that was exported in the last day and no longer is, with the target that had it last.
      - record: evald:missing_monitor
        expr: |
          topk by (monitor) (1, last_over_time(evald:monitor_seen_at[1d]))
          unless on (monitor) evald_lag_limit_seconds

      # A missing monitor was removed from the config if that target still answers, or was replaced.
      # Replaced means that it is no longer a target, and that one of the same service answers which
      # appeared later, or at most ten minutes earlier. An older neighbor is not a replacement.
      - record: evald:removed_monitor
        expr: |
          max by (monitor) (
            evald:missing_monitor and on (job, instance) evald_state_bytes
            or (evald:missing_monitor unless on (job, instance) up) - 600
              < on (job, namespace, service) group_left ()
              max by (job, namespace, service) (
                min_over_time(evald:daemon_seen_at[25h]) and on (job, instance) evald_state_bytes
              )
          )

      - alert: EvaldDown
        expr: |
          (max by (monitor) (evald:missing_monitor) unless on (monitor) evald:removed_monitor)
          or absent_over_time(evald_lag_limit_seconds[1d])
        for: 5m
        labels:
          severity: page
        annotations:
          summary: No evald answers{{ with $labels.monitor }} for {{ . }}{{ end }}
          # The runbook is served by evald, so this alert must say what to do by itself.
          description: >-
            Nothing is being watched. The last line of evald's log has the cause, such as a full disk.
            If evald is running, Prometheus's list of targets says why the scrape fails, such as a wrong
            password. Events on Kafka wait; HTTP clients must send theirs again.
          runbook: docs/runbook.md#evalddown
          runbook_url: '{{ range printf "evald:links{monitor=%q}" $labels.monitor | query }}{{ .Labels.runbook }}#evalddown{{ end }}'
          page_url: *page_url

      - alert: EvaldConfigRefused
        expr: max by (job) (evald_config_refused) == 1
        for: 5m
        labels:
          severity: ticket
        annotations:
          summary: evald refused its edited config, and goes on with the old one
          runbook: docs/runbook.md#evaldconfigrefused
          runbook_url: '{{ range printf "topk(1, evald_links{job=%q})" $labels.job | query }}{{ .Labels.runbook }}#evaldconfigrefused{{ end }}'

      # The next two alerts count their five minutes in a recording rule. `for` would also count the
      # ten minutes by which they outlast their cause, and so add up brief outages.
      - record: evald:source_up
        expr: min by (monitor) (evald_source_up)
      - record: evald:source_down
        expr: |
          evald:source_up == 0
          and max_over_time(evald:source_up[5m]) == 0
          and last_over_time(evald:source_up[10m] offset 5m) == 0

      - alert: EvaldSourceDown
        expr: max by (monitor) (last_over_time(evald:source_down[10m]))
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.monitor }}: evald cannot read from Kafka"
          runbook: docs/runbook.md#evaldsourcedown
          runbook_url: '{{ range printf "evald:links{monitor=%q}" $labels.monitor | query }}{{ .Labels.runbook }}#evaldsourcedown{{ end }}'
          page_url: *page_url

      # By the word of any node, as one that is cut off sees no owner for any task.
      - record: evald:task_up
        expr: max by (monitor, task) (evald_task_up)
      - record: evald:stopped_tasks
        expr: |
          count by (monitor) (
            evald:task_up == 0
            and max_over_time(evald:task_up[5m]) == 0
            and last_over_time(evald:task_up[10m] offset 5m) == 0
          )

      - alert: EvaldTaskStopped
        expr: max by (monitor) (last_over_time(evald:stopped_tasks[10m]))
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.monitor }}: no node is at work on {{ $value }} of its tasks, so its metrics stand still"
          runbook: docs/runbook.md#evaldtaskstopped
          runbook_url: '{{ range printf "evald:links{monitor=%q}" $labels.monitor | query }}{{ .Labels.runbook }}#evaldtaskstopped{{ end }}'
          page_url: *page_url

      - alert: EvaldLagging
        # Of the replica that is furthest along.
        expr: |
          last_over_time((
            min by (monitor) (timestamp(evald_clock_timestamp_seconds) - evald_clock_timestamp_seconds)
            > max by (monitor) (evald_lag_limit_seconds)
          )[10m:1m])
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.monitor }}: evald is {{ $value | humanizeDuration }} behind"
          runbook: docs/runbook.md#evaldlagging
          runbook_url: '{{ range printf "evald:links{monitor=%q}" $labels.monitor | query }}{{ .Labels.runbook }}#evaldlagging{{ end }}'
          page_url: *page_url

      - alert: EvaldClockWrong
        expr: |
          last_over_time((
            max by (monitor) (
              evald_clock_timestamp_seconds - timestamp(evald_clock_timestamp_seconds) > 600
              or 0 * evald_lag_limit_seconds + on (job, instance) group_left () abs(evald_clock_step_seconds) > 60
            )
          )[10m:1m])
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.monitor }}: evald's clock has stepped, or is ahead, by {{ $value | humanizeDuration }}"
          runbook: docs/runbook.md#evaldclockwrong
          runbook_url: '{{ range printf "evald:links{monitor=%q}" $labels.monitor | query }}{{ .Labels.runbook }}#evaldclockwrong{{ end }}'
          page_url: *page_url

      # By the monitor's own clock, so that lag is not taken for silence.
      - record: evald:silent_seconds
        expr: |
          min by (monitor, stream) (
            - evald_last_event_timestamp_seconds + ignoring (stream) group_left evald_clock_timestamp_seconds
            or 0 * evald_silence_limit_seconds + ignoring (stream) group_left ()
              (evald_clock_timestamp_seconds - evald_first_clock_timestamp_seconds)
          )
          > max by (monitor, stream) (evald_silence_limit_seconds)

      - alert: EvaldNoPredictions
        # The second half is a monitor that has never had an event.
        expr: |
          max by (monitor) (last_over_time(evald:silent_seconds{stream="predictions"}[10m]))
          or (
            max by (monitor) (last_over_time(evald_lag_limit_seconds[10m]))
            and on (monitor) last_over_time(evald_lag_limit_seconds[10m] offset 15m)
            unless on (monitor) last_over_time(evald_first_clock_timestamp_seconds[10m])
          )
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.monitor }}: no predictions are arriving"
          runbook: docs/runbook.md#evaldnopredictions
          runbook_url: '{{ range printf "evald:links{monitor=%q}" $labels.monitor | query }}{{ .Labels.runbook }}#evaldnopredictions{{ end }}'
          page_url: *page_url

      - alert: EvaldNoOutcomes
        expr: max by (monitor) (last_over_time(evald:silent_seconds{stream="outcomes"}[10m]))
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.monitor }}: no outcomes for {{ $value | humanizeDuration }}"
          runbook: docs/runbook.md#evaldnooutcomes
          runbook_url: '{{ range printf "evald:links{monitor=%q}" $labels.monitor | query }}{{ .Labels.runbook }}#evaldnooutcomes{{ end }}'
          page_url: *page_url

      - alert: EvaldRejections
        expr: |
          max by (monitor, stream) (
            (sum without (reason) (increase(evald_rejected_events_total[1h])) >= 5)
            / increase(evald_read_events_total[1h])
          )
          > on (monitor) group_left () max by (monitor) (last_over_time(evald_rejected_ratio_limit[10m]))
        for: 5m
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.monitor }}: {{ $value | humanizePercentage }} of {{ $labels.stream }} are rejected"
          runbook: docs/runbook.md#evaldrejections
          runbook_url: '{{ range printf "evald:links{monitor=%q}" $labels.monitor | query }}{{ .Labels.runbook }}#evaldrejections{{ end }}'
          page_url: *page_url

      - alert: EvaldDataGap
        # A gap is mostly found on starting after a long stop, when `increase` has nothing to go on.
        expr: |
          max by (monitor) (increase(evald_data_gaps_total[1h])) > 0
          or max by (monitor) (last_over_time(evald_data_gaps_total[10m]))
            > max by (monitor) (last_over_time(evald_data_gaps_total[2w] offset 1h))
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.monitor }}: records were gone before evald could read them"
          runbook: docs/runbook.md#evalddatagap
          runbook_url: '{{ range printf "evald:links{monitor=%q}" $labels.monitor | query }}{{ .Labels.runbook }}#evalddatagap{{ end }}'
          page_url: *page_url

      - alert: EvaldPairsUnsent
        expr: max by (monitor) (max_over_time(evald_unsent_pairs_age_seconds[10m])) > 900
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.monitor }}: pairs have waited {{ $value | humanizeDuration }} to be sent, and fill the disk"
          runbook: docs/runbook.md#evaldpairsunsent
          runbook_url: '{{ range printf "evald:links{monitor=%q}" $labels.monitor | query }}{{ .Labels.runbook }}#evaldpairsunsent{{ end }}'
          page_url: *page_url

      - alert: EvaldOrphanOutcomes
        expr: |
          last_over_time((
            max by (monitor) (min_over_time(evald_orphan_ratio[3m]) > evald_orphan_ratio_limit)
          )[10m:1m])
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.monitor }}: {{ $value | humanizePercentage }} of outcomes find no prediction"
          runbook: docs/runbook.md#evaldorphanoutcomes
          runbook_url: '{{ range printf "evald:links{monitor=%q}" $labels.monitor | query }}{{ .Labels.runbook }}#evaldorphanoutcomes{{ end }}'
          page_url: *page_url

      - alert: EvaldNoIdMatched
        # After a cold start that is no fault while labels are slow, but it must not go unsaid.
        expr: |
          max by (monitor) (max_over_time(evald_no_id_matched[10m])) == 1
          unless on (monitor) evald_orphan_ratio > evald_orphan_ratio_limit
        for: 30m
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.monitor }}: outcomes are coming, and none has found its prediction yet"
          runbook: docs/runbook.md#evaldnoidmatched
          runbook_url: '{{ range printf "evald:links{monitor=%q}" $labels.monitor | query }}{{ .Labels.runbook }}#evaldnoidmatched{{ end }}'
          page_url: *page_url

      - alert: EvaldLabelsOneSided
        expr: |
          max by (monitor) (max_over_time(evald_labels_one_sided[10m])) == 1
          or max by (monitor) (max_over_time(evald_affected_class{kind="labels_one_sided"}[10m]))
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.monitor }}: only one class is reported, so quality alerts are held back"
          description: >-
            {{- range printf "max by (class) (last_over_time(evald_affected_class{monitor=%q,kind='labels_one_sided'}[10m]))" $labels.monitor | query }}
            It affects the label {{ .Labels.class }}.
            {{- end }}
          runbook: docs/runbook.md#evaldlabelsonesided
          runbook_url: '{{ range printf "evald:links{monitor=%q}" $labels.monitor | query }}{{ .Labels.runbook }}#evaldlabelsonesided{{ end }}'
          page_url: *page_url

      - alert: EvaldDecisionUnlabelled
        expr: max by (monitor, predicted) (max_over_time(evald_decision_unlabelled[10m])) == 1
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.monitor }}: the decision {{ $labels.predicted }} gets no labels, so quality alerts are held back"
          runbook: docs/runbook.md#evalddecisionunlabelled
          runbook_url: '{{ range printf "evald:links{monitor=%q}" $labels.monitor | query }}{{ .Labels.runbook }}#evalddecisionunlabelled{{ end }}'
          page_url: *page_url

      - alert: EvaldLabelsMissing
        expr: max by (monitor) (max_over_time(evald_label_loss[10m])) == 1
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.monitor }}: far fewer labels arrive than used to, so the cost cannot be trusted"
          description: >-
            Threshold advice and quality alerts are held back.
            {{- range printf "max by (class) (last_over_time(evald_affected_class{monitor=%q,kind='label_loss'}[10m]))" $labels.monitor | query }}
            It affects the label {{ .Labels.class }}.
            {{- end }}
            {{- range printf "topk(1, last_over_time(evald_label_loss_ratio{monitor=%q}[10m]))" $labels.monitor | query }}
            The decision {{ .Labels.predicted }} lacks {{ .Value | humanizePercentage }} of its usual labels.
            {{- end }}
            {{- range printf "topk(1, last_over_time(evald_incident_onset_timestamp_seconds{monitor=%q,kind='label_loss'}[10m]))" $labels.monitor | query }}
            It began about {{ .Value | humanizeTimestamp }}.
            {{- end }}
          runbook: docs/runbook.md#evaldlabelsmissing
          runbook_url: '{{ range printf "evald:links{monitor=%q}" $labels.monitor | query }}{{ .Labels.runbook }}#evaldlabelsmissing{{ end }}'
          page_url: *page_url
          incident_url: >-
            {{ range printf "evald:incident_link{monitor=%q,kind='label_loss',state='open'}" $labels.monitor | query -}}
            {{ .Labels.page }}&incident={{ .Value | printf "%.0f" }}{{ end }}

      - alert: EvaldPairsWithoutAmount
        # The second half sees a rise between the last scrape of one address and the first of the next.
        expr: |
          max by (monitor) (increase(evald_pairs_without_amount_total[1h])) > 0
          or max by (monitor) (last_over_time(evald_pairs_without_amount_total[10m]))
            > max by (monitor) (last_over_time(evald_pairs_without_amount_total[1h] offset 1h))
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.monitor }}: pairs lack the amount that their cost needs"
          runbook: docs/runbook.md#evaldpairswithoutamount
          runbook_url: '{{ range printf "evald:links{monitor=%q}" $labels.monitor | query }}{{ .Labels.runbook }}#evaldpairswithoutamount{{ end }}'
          page_url: *page_url

      - alert: EvaldIdsReused
        expr: max by (monitor) (max_over_time(evald_ids_reused[10m])) == 1
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.monitor }}: ids are used for more than one prediction, so metrics are withheld"
          runbook: docs/runbook.md#evaldidsreused
          runbook_url: '{{ range printf "evald:links{monitor=%q}" $labels.monitor | query }}{{ .Labels.runbook }}#evaldidsreused{{ end }}'
          page_url: *page_url

      - alert: EvaldScoresContradicted
        expr: max by (monitor, version, reason) (last_over_time(evald_scores_contradicted[10m]))
        for: 15m
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.monitor }}: the scores of version {{ $labels.version }} seem misread ({{ $labels.reason }}), so metrics are withheld"
          description: >-
            {{- range printf "max by (class) (last_over_time(evald_affected_class{monitor=%q,kind='scores_contradicted'}[10m]))" $labels.monitor | query }}
            It affects the label {{ .Labels.class }}.
            {{- end }}
          runbook: docs/runbook.md#evaldscorescontradicted
          runbook_url: '{{ range printf "evald:links{monitor=%q}" $labels.monitor | query }}{{ .Labels.runbook }}#evaldscorescontradicted{{ end }}'
          page_url: *page_url
