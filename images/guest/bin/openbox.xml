<?xml version="1.0" encoding="UTF-8"?>
<!-- One desktop, no menus and no keys of its own. A window can be moved and closed, but never hidden. -->
<openbox_config xmlns="http://openbox.org/3.4/rc">
  <desktops><number>1</number></desktops>
  <theme>
    <titleLayout>LC</titleLayout>
    <keepBorder>no</keepBorder>
    <font place="ActiveWindow"><size>12</size></font>
    <font place="InactiveWindow"><size>12</size></font>
  </theme>
  <!-- To focus on a click, Openbox would hold each click back until it had seen it, and later keys would overtake it. -->
  <focus><followMouse>yes</followMouse><focusDelay>0</focusDelay></focus>
  <mouse>
    <context name="Titlebar">
      <mousebind button="Left" action="Press"><action name="Focus"/><action name="Raise"/></mousebind>
      <mousebind button="Left" action="Drag"><action name="Move"/></mousebind>
    </context>
    <context name="Close">
      <mousebind button="Left" action="Click"><action name="Close"/></mousebind>
    </context>
  </mouse>
  <applications>
    <application class="Chromium" role="browser">
      <decor>no</decor>
      <maximized>yes</maximized>
    </application>
    <!-- With no task bar, one that went behind the browser could not be reached again. -->
    <application class="Chromium" role="pop-up"><layer>above</layer></application>
    <application type="dialog"><layer>above</layer></application>
  </applications>
</openbox_config>
