package loop

import (
	"testing"
	"time"
)

func TestAnAlarmRingsForItsLatestSettingAndNeverEarly(t *testing.T) {
	a, err := newAlarm()
	if err != nil {
		t.Fatal(err)
	}
	for _, delay := range []time.Duration{time.Nanosecond, time.Millisecond, 20 * time.Millisecond} {
		a.set(100 * 365 * 24 * time.Hour)
		start := time.Now()
		a.set(delay)
		<-a.rung
		if waited := time.Since(start); waited < delay {
			t.Errorf("an alarm for %v rang after %v", delay, waited)
		}
	}
}
